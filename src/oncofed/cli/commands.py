"""The commands. Each parses its arguments, calls one function and shows the result."""

import json
import logging
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

import oncofed
from oncofed.cli.flags import with_flags
from oncofed.data.listing import absolute
from oncofed.errors import OncofedError, counted, some_of
from oncofed.files import check_replaceable, write_csv, write_text
from oncofed.grid_settings import Comparison, Tuning
from oncofed.study import Evaluation, Inspection, Study, checked

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help"]},
)
log = logging.getLogger(__name__)

_DATA = typer.Argument(
    metavar="DATA...",
    help="Folders of class folders, label tables, or public data sets as downloaded.",
    show_default=False,
)
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or a model file.")]
Out = Annotated[Path, typer.Option(metavar="RUN", help="The run folder to write.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, for programs.")]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A study file; flags override it.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the runs and their time, and stop.")]
_DEMO = {"rounds": 3, "image_size": 112}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"oncofed {oncofed.__version__}")
        raise typer.Exit


@app.callback()
def _oncofed(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Train one cancer classifier across hospitals, and learn how good it really is.

    Research software, not a medical device. Start with: oncofed demo
    """


@app.command(epilog="Example: oncofed demo --out runs/demo")
@with_flags(
    Study,
    only=(
        "method",
        "recipe",
        "model",
        "weights",
        "rounds",
        "seed",
        "device",
        "threads",
        "baselines",
    ),
)
def demo(out: Out = Path("runs/demo"), as_json: Json = False, **settings: Any) -> None:
    """Train on five synthetic hospitals, and write a report."""
    from oncofed.data.phantoms import draw_hospitals

    given = {name: value for name, value in settings.items() if value is not None}
    study = checked(Study, _DEMO | given)
    _run(
        oncofed.train, draw_hospitals(absolute(out) / "synthetic-data"), out, as_json, config=study
    )


@app.command(epilog="Example: oncofed inspect hospital-a --preview previews")
@with_flags(Inspection, only=Inspection.model_fields.keys() - {"device", "skip_unreadable"})
def inspect(
    data: Annotated[list[Path], _DATA],
    manifest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write path,label,group as a CSV.")
    ] = None,
    preview: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each image as the model sees it.")
    ] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Say what is in the data, and what is wrong with it."""
    from oncofed.cli.findings import show_findings
    from oncofed.experiments.inspect import inspect as look

    outputs = [absolute(path) if path else None for path in (manifest, preview)]
    found = look(list(map(absolute, data)), checked(Inspection, settings), *outputs)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        show_findings(found)
    for warning in found["warnings"]:
        log.warning(warning)


@app.command(
    epilog="Example: oncofed train hospital-a hospital-b --method scaffold --out runs/first"
)
@with_flags(Study)
def train(
    out: Out,
    data: Annotated[list[Path] | None, _DATA] = None,
    config: Config = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Train one federation on this machine; each DATA is a site. Run it again to resume."""
    _run(oncofed.train, data, out, as_json, config=config, **settings)


@app.command(
    epilog="Example: oncofed compare DATA --methods fedavg,fedprox --scenarios balanced,distorted "
    "--seeds 3 --out runs/grid"
)
@with_flags(Study, own_schema=Comparison)
def compare(
    out: Out,
    data: Annotated[list[Path] | None, _DATA] = None,
    config: Config = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Compare methods, in scenarios, over seeds. Run it again to add to it."""
    _run(oncofed.compare, data, out, as_json, config=config, dry_run=dry_run, **settings)


@app.command(
    epilog="Example: oncofed tune ovarian colon --models resnet18,resnet50 --trials 30 "
    "--out runs/tuned"
)
@with_flags(Study, own_schema=Tuning)
def tune(
    out: Out,
    data: Annotated[list[Path] | None, _DATA] = None,
    config: Config = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Search for the best settings on each DATA, combine them, and try them in a federation."""
    _run(oncofed.tune, data, out, as_json, config=config, dry_run=dry_run, **settings)


def _run(
    command: Callable[..., dict[str, Any]],
    data: list[Path] | None,
    out: Path,
    as_json: bool,
    **settings: Any,
) -> None:
    try:
        metrics = command(data, out=out, **settings)
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command goes on from the last finished round.", err=True)
        raise
    _show(metrics, out, as_json)


@app.command(epilog="Example: oncofed new mammography")
def new(
    preset: Annotated[
        str,
        typer.Argument(
            metavar="PRESET", help="mammography, histopathology, aggregation or transfer."
        ),
    ],
) -> None:
    """Write a commented study file, here, to edit."""
    presets = {
        file.name.removesuffix(".toml"): file for file in (files("oncofed") / "presets").iterdir()
    }
    if preset not in presets:
        raise OncofedError(f'"{preset}" is not a preset. Choose from: {", ".join(presets)}.')
    path = Path(f"{preset}.toml")
    if path.exists():
        raise OncofedError(f"{path} already exists. Rename or delete it first.")
    write_text(path, presets[preset].read_text("utf-8"))
    command = {"aggregation": "compare", "transfer": "tune"}.get(preset, "train")
    print(f"Wrote {path}. Next: oncofed {command} DATA... --config {path} --out runs/{preset}")


@app.command(epilog="Example: oncofed evaluate runs/first hospital-c")
@with_flags(Evaluation)
def evaluate(
    run: Run,
    data: Annotated[list[Path], _DATA],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the report goes. Default: RUN/evaluations/."),
    ] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Score a model on other labelled images."""
    metrics = oncofed.evaluate(run, data, out, **settings)
    _show(metrics, Path(metrics["folder"]), as_json)


@app.command(epilog="Example: oncofed predict runs/first new-images --out scores.csv")
@with_flags(Evaluation, only=("path_column", "device", "threads"))
def predict(
    run: Run,
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGES...", help="Files, folders or tables.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV to write.")],
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Score unlabelled images."""
    columns = ["path", "probability", "predicted"]
    check_replaceable(out, columns, "--out")
    found = oncofed.load_model(run, **settings).predict(images)
    failed = [f"{row.path}: {row.problem}" for row in found if row.problem]
    if len(failed) == len(found):
        raise OncofedError(f"No image could be read. {some_of(failed, 5, ' ')}")
    if failed:
        columns.append("problem")
        log.warning(f"No score for {counted(len(failed), 'file')}. {some_of(failed, 5, ' ')}")
    rows = [[str(row.path), row.probability, row.predicted, row.problem] for row in found]
    write_csv(out, columns, [row[: len(columns)] for row in rows])
    if as_json:
        print(json.dumps([dict(zip(columns, row, strict=False)) for row in rows], indent=2))
    else:
        cancers = sum(row.predicted == 1 for row in found)
        print(f"{cancers:,} of {counted(len(found) - len(failed), 'image')} called cancer: {out}")


@app.command(epilog="Example: oncofed report runs/first")
def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")], as_json: Json = False
) -> None:
    """Draw a run's report again."""
    from oncofed.api import draw_report
    from oncofed.experiments.run_folder import RunFolder

    path = draw_report(RunFolder(absolute(run)))
    print(json.dumps({"report": str(path)}) if as_json else f"Report: {path}")


@app.command(epilog="Example: oncofed cache --clear")
def cache(clear: Annotated[bool, typer.Option("--clear", help="Empty it.")] = False) -> None:
    """Show where decoded images are kept, and how much room they take."""
    from oncofed.data.cache import Cache

    store = Cache()
    if clear:
        store.clear()
    print(f"{store.folder}: {store.size() / 1e9:.2f} GB, of at most {store.most_bytes / 1e9:g} GB")


def _show(metrics: dict[str, Any], folder: Path, as_json: bool) -> None:
    from oncofed.cli.summary import show_summary

    if as_json:
        print(json.dumps(metrics, indent=2))
    else:
        show_summary(metrics, folder)
    for alarm in metrics.get("alarms", []):  # last, where they cannot scroll away
        log.warning(alarm)

"""The commands. Each parses its arguments, calls one function and shows the result."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import oncofed
from oncofed.base.errors import OncofedError
from oncofed.base.events import each_message_once, log
from oncofed.base.files import absolute
from oncofed.base.progress import say
from oncofed.base.wording import counted
from oncofed.cli import browsing, federation
from oncofed.cli.arguments import (
    COMMON_READING_FLAGS,
    COMMON_RUN_FLAGS,
    DATA,
    SWITCH,
    Config,
    DryRun,
    Json,
    Out,
    Run,
)
from oncofed.cli.flags import HELP_ALL, command_with
from oncofed.cli.presets import write_preset
from oncofed.cli.repeats import App
from oncofed.cli.terminal import run_and_show, show
from oncofed.data.settings import OF_SURVIVAL
from oncofed.models.hub.names import DEFAULT_ENCODER
from oncofed.study.checking import checked
from oncofed.study.describing import AUTO_DEFAULTS
from oncofed.study.given import inspect_settings_from
from oncofed.study.grids import Comparison, Tuning, WorkerSettings
from oncofed.study.reproduction import OF_EVERY_RUN, OF_THE_PROTOCOL, AnyReproduction
from oncofed.study.schema import EMBED_SETTINGS, Study
from oncofed.study.settings import (
    OF_EVALUATE,
    OF_PREDICT,
    AdaptSettings,
    EvaluateSettings,
    InferenceSettings,
    InspectSettings,
    ReportSettings,
)

app = App(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help", HELP_ALL]},
)
app.add_typer(federation.app, name="federation")

# The search for copies is off, since no synthetic image is a copy of another.
_DEMO = {
    "recipe": "robust",
    "rounds": 3,
    "image_size": 112,
    "baselines": True,
    "find_copies": False,
}


def _show_version(is_asked: bool) -> None:
    if is_asked:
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

    Research software, not a medical device. Start with: oncofed ui, or oncofed demo
    """


app.command(epilog="Example: oncofed ui")(browsing.ui)


@command_with(
    app,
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
        "personal_heads",
        "track",
    ),
    defaults={name: str(value).lower() for name, value in _DEMO.items()},
    epilog="Example: oncofed demo --out runs/demo",
)
def demo(out: Out = Path("runs/demo"), as_json: Json = False, **settings: Any) -> None:
    """Train on five synthetic hospitals, and see for which of them joining paid."""
    from oncofed.data.phantoms import draw_hospitals

    given = {name: value for name, value in settings.items() if value is not None}
    study = checked(Study, _DEMO | given)
    run_and_show(
        lambda: oncofed.train(
            draw_hospitals(absolute(out) / "synthetic-data"), out=out, config=study
        ),
        out,
        as_json,
    )


@command_with(
    app,
    InspectSettings,
    only=InspectSettings.model_fields.keys()
    - {"device", "fast_layers", "skip_unreadable", "report_images", "bag"},
    common="classes positive negative exclude clinical label_column patient_column boxes "
    "crop_breast",
    epilog="Example: oncofed inspect hospital-a --preview previews",
)
def inspect(
    data: Annotated[
        list[Path],
        typer.Argument(metavar="DATA|MODEL", help="Data as for train; or a run, or a model file."),
    ],
    manifest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write path,label,group as a CSV.")
    ] = None,
    preview: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Write each image as the model sees it, or each slide's tissue."
        ),
    ] = None,
    config: Config = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Say what is in the data, and how to train on it; or what a model predicts, and how well."""
    from oncofed.cli.findings import show_advice, show_findings
    from oncofed.inference.inspection import inspect as inspect_data
    from oncofed.runs.catalogue import names_a_model
    from oncofed.study.choice import with_chosen_preparation

    if model := next((path for path in data if names_a_model(absolute(path))), None):
        options = manifest, preview, config, *settings.values()
        if len(data) > 1 or any(option is not None for option in options):
            raise OncofedError(
                f"{model} is a model. Inspect it by itself, with no flag but --json."
            )
        browsing.show_models(model, as_json)
        return
    manifest, preview = (absolute(path) if path else None for path in (manifest, preview))
    chosen = (
        inspect_settings_from(config, settings) if config else checked(InspectSettings, settings)
    )
    if preview:
        chosen = with_chosen_preparation(chosen, list(map(absolute, data)), config, settings)
    findings = inspect_data(data, chosen, manifest, preview, settings | {"config": config})
    if as_json:
        print(json.dumps(findings.stored(), indent=2))
    else:
        show_findings(findings)
    sys.stdout.flush()
    for warning in findings.warnings:
        log.warning(warning)
    if findings.advice and not as_json:
        show_advice(findings.advice)


@command_with(
    app,
    Study,
    common=f"sites folds {COMMON_RUN_FLAGS} baselines",
    grid=WorkerSettings,
    defaults=AUTO_DEFAULTS,
    epilog="Example: oncofed train hospital-a hospital-b --out runs/first",
)
def train(
    out: Out,
    data: Annotated[list[Path] | None, DATA] = None,
    config: Config = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Train one federation on this machine; each DATA is a site. Run it again to resume."""
    run_and_show(lambda: oncofed.train(data, out=out, config=config, **settings), out, as_json)


@command_with(
    app,
    Study,
    common="methods scenarios seeds sweep sites label_skew model head rounds",
    grid=Comparison,
    epilog="Example: oncofed compare DATA --methods fedavg,fedprox --scenarios balanced,distorted "
    "--seeds 3 --out runs/grid",
)
def compare(
    out: Out,
    data: Annotated[list[Path] | None, DATA] = None,
    config: Config = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Compare methods, in scenarios, over seeds. Run it again to add to it."""
    run_and_show(
        lambda: oncofed.compare(data, out=out, config=config, dry_run=dry_run, **settings),
        out,
        as_json,
    )


@command_with(
    app,
    Study,
    common="models trials space seeds sites positive rounds jobs",
    grid=Tuning,
    epilog="Example: oncofed tune ovarian colon --models resnet18,resnet50 --trials 30 "
    "--out runs/tuned",
)
def tune(
    out: Out,
    data: Annotated[list[Path] | None, DATA] = None,
    config: Config = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Search for the best settings on each DATA, combine them, and try them in a federation."""
    run_and_show(
        lambda: oncofed.tune(data, out=out, config=config, dry_run=dry_run, **settings),
        out,
        as_json,
    )


@command_with(
    app,
    Study,
    only=OF_THE_PROTOCOL + OF_EVERY_RUN,
    common="budget seeds scenarios models jobs",
    grid=AnyReproduction,
    defaults=dict.fromkeys(OF_THE_PROTOCOL, "the budget's"),
    epilog="Example: oncofed reproduce transfer ovarian colon --out runs/transfer",
)
def reproduce(
    study: Annotated[str, typer.Argument(metavar="STUDY", help="aggregation or transfer.")],
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA",
            help="For aggregation: CBIS-DDSM, MIAS, INbreast and RSNA. For transfer: the ovarian "
            "set, and LC25000's colon images.",
        ),
    ],
    out: Out,
    dry_run: DryRun = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Run a published study, and set the results beside its own. Run it again to resume."""
    run_and_show(
        lambda: oncofed.reproduce(study, data, out=out, dry_run=dry_run, **settings), out, as_json
    )


app.command(epilog="Example: oncofed runs")(browsing.runs)


@app.command(epilog="Example: oncofed compare-runs runs/first runs/second")
def compare_runs(
    first: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run or evaluation.")],
    second: Annotated[Path, typer.Argument(metavar="OTHER", help="The one to set against it.")],
    as_json: Json = False,
) -> None:
    """Test whether two finished runs differ, on the test images that they share."""
    from oncofed.cli.summary import show_pairing

    pairing = oncofed.compare_runs(first, second)
    if as_json:
        print(json.dumps(pairing, indent=2))
    else:
        show_pairing(pairing, first, second)


@app.command(epilog="Example: oncofed new mammography")
def new(
    preset: Annotated[
        str,
        typer.Argument(
            metavar="PRESET", help="mammography, histopathology, aggregation, transfer or flower."
        ),
    ],
) -> None:
    """Write a commented study file, here, to edit."""
    print(write_preset(preset))


@command_with(
    app,
    Study,
    only=EMBED_SETTINGS,
    common="model weights image_size tile_microns microns_per_pixel device jobs",
    grid=WorkerSettings,
    defaults={"arithmetic": "float32", "model": DEFAULT_ENCODER}
    | {"image_size": "224 (a ResNet: 160)", "pooling": "tokens (a ResNet: multiscale)"},
    epilog="Example: oncofed embed slides --out features",
)
def embed(
    slides: Annotated[
        list[Path], typer.Argument(metavar="SLIDES", help="Files, folders or tables.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the .h5 files go.")],
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Turn whole slides into one file of tiles' features each. Run it again to resume."""
    summary = oncofed.embed(slides, out, **settings)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        done = f"{counted(len(summary['features']), 'slide')}, {counted(summary['tiles'], 'tile')}"
        problems = summary["problems"]
        failed = f" {counted(len(problems), 'file')} failed." if problems else ""
        say(f"{out} holds {done}, with {summary['encoder']}.{failed}")


@command_with(
    app,
    EvaluateSettings,
    only=OF_EVALUATE,
    common=f"{COMMON_READING_FLAGS} boxes subgroup unit prevalence",
    epilog="Example: oncofed evaluate runs/first hospital-c",
)
def evaluate(
    run: Run,
    data: Annotated[list[Path], DATA],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the report goes. Default: RUN/evaluations/."),
    ] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Score a model on other labelled images."""
    metrics = oncofed.evaluate(run, data, out, **settings)
    show(metrics, Path(metrics["folder"]), as_json)


@command_with(
    app,
    AdaptSettings,
    only=AdaptSettings.model_fields.keys()
    - {"threshold", "calibrate", "report_images", "tile_microns", "boxes"}
    - OF_SURVIVAL,
    common=f"{COMMON_READING_FLAGS} target_sensitivity",
    epilog="Example: oncofed adapt runs/first hospital-c --out runs/hospital-c",
)
def adapt(
    run: Run,
    data: Annotated[list[Path], DATA],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the new model goes.")],
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Fit a model's head and threshold to a few labelled images of a hospital that did not join."""
    result = oncofed.adapt(run, data, out, **settings)
    if as_json:
        print(json.dumps(result, indent=2))
        return
    examples = counted(result["images"], result["example"])
    cancers = "" if result["cancers"] is None else f", {result['cancers']:,} of them positive"
    say(
        f"Wrote {result['model']}, fitted to {examples}{cancers}. "
        f"Its head is {result['shared_share']:.0%} the shared one.\nNone is left to "
        f"score it. Do that on other patients: oncofed evaluate {out} OTHER-DATA"
    )


@command_with(
    app,
    InferenceSettings,
    only=OF_PREDICT,
    common="patient_column site_column microns_per_pixel encoder device batch_size",
    epilog="Example: oncofed predict runs/first new-images --out scores.csv",
)
def predict(
    run: Run,
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGES", help="Files, folders or tables.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV to write.")],
    patients: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write a CSV with a row for each patient."),
    ] = None,
    explain: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write each image or slide beside its heat map."),
    ] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Score unlabelled images or slides."""
    from oncofed.cli.predictions import check_outputs, prepare_outputs, write_and_show
    from oncofed.inference.outcomes import cautions_of, runs_by_outcome
    from oncofed.inference.score_table import Scores

    prepare_outputs(out, patients, explain)
    runs = runs_by_outcome(absolute(run)) or {"": run}
    models = {column: oncofed.load_model(place, **settings) for column, place in runs.items()}
    check_outputs(out, patients, images, {c: model.target for c, model in models.items()})
    for caution in cautions_of(absolute(run)):
        log.warning(caution)
    scores = {}
    with each_message_once():
        for column, model in models.items():
            maps = explain / runs[column].name if explain and column else explain
            rows = model.predict(images, maps, needs_patients=bool(patients))
            scores[column] = Scores(model.target, rows)
    write_and_show(scores, out, patients, as_json, model.example)


@app.command(epilog="Example: oncofed export runs/first --onnx model.onnx")
def export(
    run: Run,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="The ONNX file to write.")],
    as_json: Json = False,
) -> None:
    """Write the model as ONNX, with its normalisation, calibration and threshold inside."""
    from oncofed.inference.export import (
        check_destination,
        describe_graph,
        export_onnx,
        external_data_of,
    )
    from oncofed.inference.loaded import LoadedModel
    from oncofed.inference.site_models import SiteModels

    check_destination(onnx)
    loaded = LoadedModel(absolute(run), InferenceSettings())
    data = external_data_of(loaded, absolute(onnx))
    gap, preparation = export_onnx(loaded, onnx), loaded.metadata.preprocessing
    if preparation.crop_breast or preparation.clahe:
        log.warning(
            "The breast crop and CLAHE are not in the graph. Apply them to its input first."
        )
    if as_json:
        written = {"onnx": str(absolute(onnx)), "largest_difference": gap}
        written |= {"external_data": str(data)} if data else {}
        print(json.dumps(written | preparation.preparation.model_dump()))
        return
    print(f"Wrote {onnx}. ONNX Runtime agrees with PyTorch within {gap:.1e}.")
    if data:
        say(f"Its weights are in {data.name}. Keep that beside it, under that name.")
    say("\n".join(describe_graph(loaded)))
    if own := SiteModels.in_run(loaded.named).files:
        say(f"This is the shared head. For a site's own, export a file like {min(own.values())}.")


@command_with(app, ReportSettings, epilog="Example: oncofed report runs/first --no-report-images")
def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Draw a run's report again."""
    from oncofed.report import draw_report
    from oncofed.runs.folder import EVALUATIONS, RunFolder

    images = checked(ReportSettings, settings).report_images
    path = draw_report(RunFolder(absolute(run)), images=images)
    if not images and any((absolute(run) / EVALUATIONS).glob("*")):
        log.warning(f"Each evaluation in {run / EVALUATIONS} has its own report, left as it is.")
    print(json.dumps({"report": str(path)}) if as_json else f"Report: {path}")


@app.command(epilog="Example: oncofed cache --clear")
def cache(
    clear: Annotated[bool, typer.Option("--clear", metavar=SWITCH, help="Empty it.")] = False,
) -> None:
    """Show where decoded images are kept, and how much room they take."""
    from oncofed.data.images.cache import Cache

    store = Cache()
    if clear:
        store.clear()
    print(f"{store.folder}: {store.size() / 1e9:.2f} GB, of at most {store.most_bytes / 1e9:g} GB")

"""The commands that lead from data to a model."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import oncofed
from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.files import absolute
from oncofed.base.progress import say
from oncofed.base.wording import counted
from oncofed.cli import browsing
from oncofed.cli.arguments import (
    COMMON_RUN_FLAGS,
    DATA,
    Config,
    Json,
    Out,
)
from oncofed.cli.flags import command_with
from oncofed.cli.presets import write_preset
from oncofed.cli.repeats import App
from oncofed.cli.terminal import run_and_show
from oncofed.models.hub.names import DEFAULT_ENCODER
from oncofed.study.checking import checked
from oncofed.study.describing import AUTO_DEFAULTS
from oncofed.study.given import given_to_inspect, inspect_settings_of
from oncofed.study.grids import WorkerSettings
from oncofed.study.schema import EMBED_SETTINGS, Study
from oncofed.study.settings import (
    InspectSettings,
)

app = App(panel="Train a model")

# The search for copies is off, since no synthetic image is a copy of another.
_DEMO = {
    "recipe": "robust",
    "rounds": 3,
    "image_size": 112,
    "baselines": True,
    "find_copies": False,
}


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
    """Train on five synthetic hospitals, and see which of them gain by joining."""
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
    """Check your data before training, or describe a model."""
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
    given = given_to_inspect(config, settings)
    chosen = inspect_settings_of(given) if config else checked(InspectSettings, settings)
    if preview:
        chosen = with_chosen_preparation(chosen, list(map(absolute, data)), given.values)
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


@app.command(epilog="Example: oncofed new mammography")
def new(
    preset: Annotated[
        str,
        typer.Argument(
            metavar="PRESET", help="mammography, histopathology, aggregation, transfer or flower."
        ),
    ],
) -> None:
    """Write a study file of settings into this folder, for you to edit."""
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
    """Turn each whole slide into a file of features. Run it again to resume."""
    summary = oncofed.embed(slides, out, **settings)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        done = f"{counted(len(summary['features']), 'slide')}, {counted(summary['tiles'], 'tile')}"
        problems = summary["problems"]
        failed = f" {counted(len(problems), 'file')} failed." if problems else ""
        say(f"{out} holds {done}, with {summary['encoder']}.{failed}")

"""The commands that use a finished model."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import oncofed
from oncofed.base.events import each_message_once, log
from oncofed.base.files import absolute
from oncofed.base.progress import say
from oncofed.base.wording import counted
from oncofed.cli.arguments import (
    COMMON_READING_FLAGS,
    DATA,
    Json,
    Run,
)
from oncofed.cli.flags import command_with
from oncofed.cli.repeats import App
from oncofed.cli.terminal import show
from oncofed.data.settings import OF_SURVIVAL
from oncofed.study.checking import checked
from oncofed.study.settings import (
    OF_EVALUATE,
    OF_PREDICT,
    AdaptSettings,
    EvaluateSettings,
    InferenceSettings,
    ReportSettings,
)

app = App(panel="Use a model")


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
    """Test a model on other labelled images."""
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
    """Adjust a model to a new hospital, from a few of its labelled images."""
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

"""Scores a trained model on other labelled images."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oncofed.data.account import account_of, survey_warnings
from oncofed.data.cache import Cache
from oncofed.data.examples import Examples
from oncofed.data.groups import gather
from oncofed.data.labels import plain
from oncofed.data.manifest import Image
from oncofed.data.settings import SourceSettings
from oncofed.data.survey import survey
from oncofed.errors import OncofedError
from oncofed.experiments import run_folder as files
from oncofed.experiments.model import SYNTHETIC, LoadedModel
from oncofed.experiments.overlap import overlap_with_training, unlike_training
from oncofed.experiments.partition import named_counts
from oncofed.experiments.pictures import write_cases
from oncofed.experiments.scoring import per_patient, summarise, versions, write_predictions
from oncofed.files import digest_of, write_json
from oncofed.progress import bar
from oncofed.seeds import derive
from oncofed.training.hardware import using
from oncofed.training.inference import predict_images
from oncofed.training.learner import place

log = logging.getLogger(__name__)


def evaluate(
    loaded: LoadedModel,
    data: Sequence[Path],
    out: Path | None,
    report: files.Report,
) -> dict[str, Any]:
    """Every image counts as a test image, under the model's own threshold."""
    if not data:
        raise OncofedError("No DATA was given. Name a folder or a label table.")
    settings, metadata, cache = loaded.settings, loaded.metadata, Cache()
    what = _what_is_asked(loaded, data)
    default = loaded.path.parent / "evaluations" / f"{data[0].stem[:40]}-{what[:6]}"
    folder = files.RunFolder(out or default)
    if (mark := folder.mark("evaluate")) and mark.get("what") != what:
        raise OncofedError(
            f"{folder.path} holds an evaluation of another model, or on other data. Choose another "
            "--out, or delete that folder."
        )
    threads, learnt = settings.reading_threads, metadata.class_names
    found = survey(data, settings, cache, [loaded.view], threads, strict=True, learnt=learnt)
    unsure = {plain(i.class_name) for i in found.images} & set(metadata.ambiguous_classes)
    if unsure and not (settings.positive or settings.negative):
        raise OncofedError(
            f'Class "{min(unsure)}" was cancer at one site that trained this model, and not at '
            "another. Say which classes are cancer here, with --positive NAME."
        )
    alarms, warnings = overlap_with_training(found.images, loaded)
    alarms += unlike_training(found.images, loaded)
    warnings += [SYNTHETIC] * metadata.synthetic
    if not metadata.appearances:
        warnings.append(
            "The model does not say how its training images looked, so that was not compared."
        )
    account, warnings = account_of(found, settings.find_copies), warnings + survey_warnings(found)
    for warning in warnings:
        log.warning(warning)
    folder.set_mark("evaluate", what=what)
    return write_evaluation(loaded, found.images, account, warnings, alarms, folder, report)


def write_evaluation(
    loaded: LoadedModel,
    images: list[Image],
    account: dict[str, Any],
    warnings: list[str],
    alarms: list[str],
    folder: files.RunFolder,
    report: files.Report,
) -> dict[str, Any]:
    metadata, examples = loaded.metadata, Examples(images, {}, Cache(), loaded.view, seed=0)
    with using(loaded.settings) as device, bar("Predicting", len(examples)) as advance:
        model = place(loaded.classifier, device)
        predictions = predict_images(model, loaded.decision, examples, advance)
    sites = gather(images, lambda image: image.site)
    counts = {site: {"test": named_counts(held)} for site, held in sites.items()}
    summary, of_scores = summarise(predictions, counts, seed=0)
    alarms = of_scores + alarms
    described = {
        "model_file": str(loaded.path),
        "role": metadata.role,
        **metadata.architecture.model_dump(),
    }
    described |= metadata.preprocessing.preparation.model_dump()
    metrics = {
        "format_version": files.FORMAT_VERSION,
        "kind": "evaluate",
        "versions": versions(),
        **summary,
        "patients": per_patient(examples.images, predictions, seed=0),
        "threshold": metadata.threshold,
        "warnings": alarms + warnings,
        "alarms": alarms,
        "data": account,
        "settings": described | loaded.settings.model_dump(mode="json"),
        "folder": str(folder.path),
    }
    with folder.locked():
        shutil.rmtree(folder / files.PICTURES, ignore_errors=True)
        if loaded.settings.report_images:
            rows = [(examples, index) for index in range(len(examples))]
            metrics["cases"] = write_cases(rows, predictions, lambda _: model, folder)
        write_predictions(folder / files.PREDICTIONS, examples.images, predictions)
        write_json(folder / files.METRICS, metrics)
        report(folder)
    return files.read_json(folder / files.METRICS)


def _what_is_asked(loaded: LoadedModel, data: Sequence[Path]) -> str:
    """The same for the same model and data, so that no evaluation replaces another."""
    reading = loaded.settings.model_dump_json(include=set(SourceSettings.model_fields))
    return f"{derive(0, digest_of(loaded.path), *map(str, data), reading):x}"

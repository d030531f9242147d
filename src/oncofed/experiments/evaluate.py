"""Scores a trained model on other labelled images."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oncofed.data.cache import Cache
from oncofed.data.examples import Examples
from oncofed.data.groups import gather
from oncofed.data.manifest import Image
from oncofed.data.survey import survey
from oncofed.errors import OncofedError
from oncofed.experiments import run_folder as files
from oncofed.experiments.model import Scorer
from oncofed.experiments.overlap import overlap_with_training, unlike_training
from oncofed.experiments.partition import account_of, named_counts, survey_warnings
from oncofed.experiments.pictures import write_cases
from oncofed.experiments.scoring import per_patient, summarise, versions, write_predictions
from oncofed.files import write_json
from oncofed.progress import bar
from oncofed.seeds import derive
from oncofed.training.hardware import using
from oncofed.training.inference import predict_images
from oncofed.training.learner import place

log = logging.getLogger(__name__)


def evaluate(
    scorer: Scorer,
    data: Sequence[Path],
    out: Path | None,
    report: files.Report,
) -> dict[str, Any]:
    """Every image counts as a test image, under the model's own threshold."""
    if not data:
        raise OncofedError("No DATA was given. Name a folder or a label table.")
    settings, metadata, cache = scorer.settings, scorer.metadata, Cache()
    folder = files.RunFolder(out or _default_folder(scorer, data))
    folder.mark("evaluate")
    threads, learnt = settings.reading_threads, metadata.class_names
    found = survey(data, settings, cache, [scorer.view], threads, strict=True, learnt=learnt)
    alarms, warnings = overlap_with_training(found.images, scorer)
    alarms += unlike_training(found.images, scorer)
    account, warnings = account_of(found, settings.find_copies), warnings + survey_warnings(found)
    for warning in warnings:
        log.warning(warning)
    return write_evaluation(scorer, found.images, account, warnings, alarms, folder, report)


def write_evaluation(
    scorer: Scorer,
    images: list[Image],
    account: dict[str, Any],
    warnings: list[str],
    alarms: list[str],
    folder: files.RunFolder,
    report: files.Report,
) -> dict[str, Any]:
    metadata, examples = scorer.metadata, Examples(images, {}, Cache(), scorer.view, seed=0)
    with using(scorer.settings) as device, bar("Predicting", len(examples)) as advance:
        model = place(scorer.classifier, device)
        predictions = predict_images(model, scorer.decision, examples, advance)
    sites = gather(images, lambda image: image.site)
    counts = {site: {"test": named_counts(held)} for site, held in sites.items()}
    summary, of_scores = summarise(predictions, counts, seed=0)
    alarms = of_scores + alarms
    account = account | {"synthetic": account["synthetic"] or metadata.synthetic}
    described = {
        "model_file": str(scorer.path),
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
        "settings": described | scorer.settings.model_dump(mode="json"),
        "folder": str(folder.path),
    }
    with folder.locked():
        if not folder.mark("evaluate"):
            folder.set_mark("evaluate")
        shutil.rmtree(folder / files.PICTURES, ignore_errors=True)
        if scorer.settings.report_images:
            rows = [(examples, index) for index in range(len(examples))]
            metrics["cases"] = write_cases(rows, predictions, lambda _: model, folder)
        write_predictions(folder / files.PREDICTIONS, examples.images, predictions)
        write_json(folder / files.METRICS, metrics)
        report(folder)
    return files.read_json(folder / files.METRICS)


def _default_folder(scorer: Scorer, data: Sequence[Path]) -> Path:
    """One for each model and data, so that no evaluation replaces another."""
    code = derive(0, scorer.path.name, *map(str, data), scorer.settings.model_dump_json())
    return scorer.path.parent / "evaluations" / f"{data[0].stem[:40]}-{code % 16**6:06x}"

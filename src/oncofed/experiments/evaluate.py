"""Scores a trained model on other labelled images."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oncofed.data.cache import Cache
from oncofed.data.examples import Examples
from oncofed.data.groups import gather
from oncofed.data.listing import RUN_MARK
from oncofed.data.manifest import Image
from oncofed.data.survey import survey
from oncofed.errors import OncofedError
from oncofed.experiments import run_folder as files
from oncofed.experiments.model import Scorer
from oncofed.experiments.partition import account_of, named_counts, survey_warnings
from oncofed.experiments.scoring import summarise, versions, write_predictions
from oncofed.files import write_json
from oncofed.seeds import derive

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
    warnings = survey_warnings(found)
    for warning in warnings:
        log.warning(warning)
    account, alarms = (
        account_of(found, settings.find_copies),
        _seen_in_training(found.images, scorer.path),
    )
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
    predictions = scorer.run(examples)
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
        write_predictions(folder / files.PREDICTIONS, examples.images, predictions)
        write_json(folder / files.METRICS, metrics)
        report(folder)
    return files.read_json(folder / files.METRICS)


def _default_folder(scorer: Scorer, data: Sequence[Path]) -> Path:
    """One for each model and data, so that no evaluation replaces another."""
    code = derive(0, scorer.path.name, *map(str, data), scorer.settings.model_dump_json())
    return scorer.path.parent / "evaluations" / f"{data[0].stem[:40]}-{code % 16**6:06x}"


def _seen_in_training(images: list[Image], model: Path) -> list[str]:
    marks = [folder / RUN_MARK for folder in model.parents[:2] if (folder / RUN_MARK).is_file()]
    pictures = set(files.read_json(marks[0]).get("seen", []) if marks else [])
    if seen := sum(image.facts.picture in pictures for image in images):
        return [
            f"{seen:,} of these {len(images):,} images were used to train or tune this model, so "
            "the scores are inflated. Evaluate on images that it has not seen."
        ]
    return []

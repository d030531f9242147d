"""Scores a trained model on other labelled images."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.files import digest_of
from oncofed.base.formats import settings_for_digest
from oncofed.base.grouping import gather
from oncofed.base.outputs import prepare_folder
from oncofed.base.seeds import derive
from oncofed.base.wording import listed
from oncofed.data.account import ClassCounts, DataAccount, SplitCounts, account_of, survey_warnings
from oncofed.data.columns.covariates import with_covariates
from oncofed.data.columns.subgroups import subgroups_of
from oncofed.data.columns.target_leakage import leakage_alarms
from oncofed.data.columns.units import units_of
from oncofed.data.examples import Examples
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import prepared
from oncofed.data.records import Image
from oncofed.data.settings import ALL_CLASSES, SourceSettings
from oncofed.data.sources.labels import plain
from oncofed.data.survey import Survey, survey
from oncofed.data.survival.horizon import converted
from oncofed.data.tables.sheet import column_key
from oncofed.inference.evaluate_survival import write_survival_evaluation
from oncofed.inference.labelled import Predicted, predicted
from oncofed.inference.loaded import SYNTHETIC, LoadedModel
from oncofed.inference.overlap import distribution_shift_alarms, overlap_with_training
from oncofed.metrics.scores import Predictions
from oncofed.models.file import Metadata
from oncofed.models.settings import WITH_A_FINDER
from oncofed.runs import folder as files
from oncofed.runs.embedding import with_features
from oncofed.runs.evaluation.analyses import analysed
from oncofed.runs.evaluation.others import ALONE, compared
from oncofed.runs.evaluation.summary import per_patient, summary_of_predictions
from oncofed.runs.evaluation.units import as_units, units_for
from oncofed.runs.pictures import write_cases
from oncofed.runs.predictions import ImagePredictions
from oncofed.runs.results import Evaluated, write_results
from oncofed.runs.results.common import provenance
from oncofed.runs.results.model import EvaluationResults
from oncofed.runs.survival.from_predictions import ImageRisks
from oncofed.study.analyses import UnitSettings
from oncofed.study.schema import refuse_what_needs_cancer
from oncofed.study.settings import EvaluateSettings, InferenceSettings
from oncofed.study.survival import refuse_what_survival_lacks

_ALWAYS_IN_DIGEST = (
    "positive",
    "negative",
    "exclude",
    "path_column",
    "label_column",
    "patient_column",
    "site_column",
    "split_column",
    "patient_pattern",
    "find_copies",
    "skip_unreadable",
)


def evaluate(
    loaded: LoadedModel,
    data: Sequence[Path],
    settings: EvaluateSettings,
    out: Path | None,
    report: files.Report,
    redraw: files.Report,
) -> Evaluated:
    """Scores the model on all the images, under its own threshold, and writes a report.

    redraw: brings the run's own report up to date, which lists the evaluations that it holds.
    """
    metadata, (default, digest) = loaded.metadata, folder_and_digest(loaded, data)
    folder = files.RunFolder(out or default)
    prepare_folder(folder.path, "--out")
    if (mark := folder.mark("evaluate")) and mark.get("what") != digest:
        raise OncofedError(
            f"{folder.path} holds an evaluation of another model, or on other data. Choose another "
            "--out, or delete that folder."
        )
    dataset = survey_for_model(loaded, data)
    images = [replace(image, split="test") for image in dataset.images]
    images, of_columns = with_covariates(images, metadata.covariates)
    of_columns += loaded.far_covariates(np.array([image.covariates for image in images]))
    of_columns += [w for column in subgroups_of(images, settings.subgroup) for w in column.warnings]
    rule = metadata.unit_rule(units_for(settings, metadata.architecture.pooling, images).unit)
    if rule and "unit_pooling" not in settings.model_fields_set:
        settings = settings.model_copy(update={"unit_pooling": rule.pooling})
    if settings.unit:
        of_columns += units_of(images, settings.unit).warnings
        if _stored_unit_threshold(metadata, settings) is None and not metadata.classes:
            of_columns.append(
                f"The model has no threshold for the {settings.unit_pooling} of such a unit, so "
                "that of single images is used. To get one, add the same --unit and "
                "--unit-pooling to its run."
            )
    alarms, warnings = overlap_with_training(dataset.images, loaded)
    alarms += distribution_shift_alarms(dataset.images, loaded)
    if metadata.synthetic:
        warnings.append(SYNTHETIC)
    if not (metadata.appearances or metadata.bags):
        warnings.append(
            "The model does not say how its training images looked, so that was not compared."
        )
    account = account_of(dataset, settings.find_copies)
    warnings = warnings + survey_warnings(dataset)
    warnings += of_columns
    for warning in warnings:
        log.warning(warning)
    folder.set_mark("evaluate", what=digest)
    results = write_evaluation(loaded, images, account, warnings, alarms, settings, folder, report)
    if folder.path.parent == default.parent and (loaded.path.parent / files.METRICS).is_file():
        redraw(files.RunFolder(loaded.path.parent))
    return results


def folder_and_digest(loaded: LoadedModel, data: Sequence[Path]) -> tuple[Path, str]:
    """Returns where the evaluation goes without --out, and what tells it from any other."""
    if not data:
        raise OncofedError("No DATA was given. Name a folder or a label table.")
    digest = _evaluation_digest(loaded, data)
    return loaded.path.parent / files.EVALUATIONS / f"{data[0].stem[:40]}-{digest[:6]}", digest


def survey_for_model(loaded: LoadedModel, data: Sequence[Path]) -> Survey:
    """Reads labelled images, with the classes that the model learnt."""
    metadata, settings = loaded.metadata, loaded.slide_settings
    _check_task(settings, metadata)
    outcome, column = metadata.outcome, settings.label_column or metadata.outcome.column or None
    asked: dict[str, Any] = {"classes": metadata.classes, "label_column": column}
    if outcome.time:
        time = settings.time_column or outcome.time
        horizon = converted(outcome.horizon, outcome.time, time)
        outcome = outcome.model_copy(update={"time": time, "horizon": horizon})
        event = settings.event_column or column
        asked = {"time_column": time, "event_column": event, "horizon": horizon}
    settings = settings.model_copy(update=asked)
    threads, learnt = settings.reading_threads, metadata.class_names
    if outcome.time and column_key(str(settings.event_column)) != column_key(outcome.column):
        learnt = {}  # under another heading, such as censorship, a 1 may mean the opposite
    view = prepared(loaded.embedding) if settings.bag else loaded.view
    dataset = survey(
        data, settings, Cache(), [view], threads, strict=True, learnt=learnt, may_lack_classes=True
    )
    dataset.outcome = outcome.model_copy(update={"cohort": settings.where})
    if outcome.cohort and not settings.where:
        dataset.warnings.append(
            f"The model learnt only from rows with {' and '.join(outcome.cohort)}, and is scored "
            "on all rows here. To score the same cohort, add --where."
        )
    if dataset.holds_bags:
        settings = settings.model_copy(update={"bag": None})
    if bool(metadata.bags) != bool(dataset.holds_bags or settings.bag):
        kinds = "slides, or their features", "single images"
        needs, holds = kinds if metadata.bags else kinds[::-1]
        raise OncofedError(
            f"This model reads {needs}, but {data[0]} holds {holds}. Give it {needs}."
        )
    if settings.bag:
        loaded.check_sites([image.cells for image in dataset.images])
    if settings.bag or dataset.lacks_features:
        dataset = with_features(dataset, loaded.embedding, settings, settings)
    if dataset.bags:
        dataset.warnings += loaded.check_kind({str(data[0]): dataset.bags})
    unsure = {plain(i.class_name) for i in dataset.images} & set(metadata.ambiguous_classes)
    if unsure and not (settings.positive or settings.negative):
        raise OncofedError(
            f'Class "{min(unsure)}" was positive at one site that trained this model, and not at '
            "another. Say which classes are positive here, with --positive NAME."
        )
    return dataset


def _check_task(settings: InferenceSettings, metadata: Metadata) -> None:
    """Refuses settings for another question than the model's."""
    if metadata.outcome.time:
        refuse_what_survival_lacks(settings)
    elif settings.is_of_survival:
        raise OncofedError(
            "This is no model of survival. Leave out --time-column and --event-column."
        )
    if settings.horizon not in (None, metadata.outcome.horizon):
        raise OncofedError("A model states its risks by its own horizon. Leave out --horizon.")
    requested = set(map(plain, settings.classes)) - set(ALL_CLASSES)
    is_named = bool(settings.classes), bool(settings.positive or settings.negative)
    if is_named[bool(metadata.classes)] or requested - set(map(plain, metadata.classes)):
        name = metadata.signature.target.outcome_in_words
        task = f"{listed(metadata.classes)} apart" if metadata.classes else f"{name} from the rest"
        raise OncofedError(
            f"This model tells {task}. Leave out "
            f"{'--classes, --positive and --negative' if metadata.classes else '--classes'}."
        )
    if metadata.classes:
        refuse_what_needs_cancer(settings)
    if settings.boxes and metadata.architecture.pooling not in WITH_A_FINDER:
        raise OncofedError("This model has no lesion finder, and marks nothing. Leave out --boxes.")
    if settings.bag and not metadata.bags:
        raise OncofedError("This model reads single images. Leave out --bag, or use --unit.")


@dataclass(frozen=True)
class KnownPredictions:
    """What a real site has predicted already, in the order of the images' `Examples`."""

    alone: Predictions | None = None  # by a model of the site's own data alone
    # With folds the stored model has seen every image, so these take the place of its own.
    out_of_fold: Predictions | None = None
    unit_thresholds: np.ndarray | None = None  # of each image's fold
    settings: Mapping[str, Any] = field(default_factory=dict)  # that say how they were made


def write_evaluation(
    loaded: LoadedModel,
    images: list[Image],
    account: DataAccount,
    warnings: list[str],
    alarms: list[str],
    scoring: EvaluateSettings,
    folder: files.RunFolder,
    report: files.Report,
    known: KnownPredictions = KnownPredictions(),
) -> Evaluated:
    metadata, examples = loaded.metadata, Examples(images, {}, Cache(), loaded.view, seed=0)
    made = Predicted(known.out_of_fold) if known.out_of_fold else predicted(loaded, examples)
    predictions, marks = made.predictions, made.marks
    for text in made.warnings:
        log.warning(text)
    alarms, warnings = alarms + made.alarms, made.warnings + warnings
    sites = gather(images, lambda image: image.site)
    counts: dict[str, SplitCounts] = {
        site: {"test": ClassCounts.of(group, metadata.classes)} for site, group in sites.items()
    }
    alarms = alarms + leakage_alarms(images, metadata.covariates, metadata.classes)
    settings = {"model_file": str(loaded.path), "role": metadata.role, **known.settings}
    of_images = () if metadata.bags else (metadata.architecture, metadata.preprocessing.preparation)
    for part in (*of_images, scoring):
        settings |= part.model_dump(mode="json")
    common: dict[str, Any] = {
        **provenance(),
        **loaded.target.stored_thresholds(loaded.decision),
        "kind": "evaluate",
        "alarms": alarms,
        "warnings": alarms + warnings,
        "data": account,
        "settings": settings,
        "folder": str(folder.path),
        "model_digest": digest_of(loaded.path),
    }
    if metadata.outcome.time:
        others = {ALONE: ImagePredictions(examples.images, known.alone)} if known.alone else {}
        risks = ImageRisks.of(ImagePredictions(examples.images, predictions), others)
        return write_survival_evaluation(risks, counts, loaded, scoring, common, folder, report)
    summary = summary_of_predictions(predictions, counts, seed=0)
    common |= {name: summary.alarms + common[name] for name in ("alarms", "warnings")}
    patients = per_patient(examples.images, predictions, seed=0)
    common |= {"own_heads": made.own_heads} if made.own_heads else {}
    results = EvaluationResults(**summary.given | common, marks=marks, patients=patients)
    if known.alone:
        results = results.model_copy(update={"alone": compared(predictions, known.alone, seed=0)})
    tested, units = ImagePredictions(examples.images, predictions), None
    results = analysed(results, tested, images, scoring, 0, [c.column for c in metadata.covariates])
    if (by_unit := units_for(scoring, metadata.architecture.pooling, images)).unit:
        stored = _stored_unit_threshold(metadata, by_unit)
        threshold = results.threshold if stored is None else stored
        units = as_units(tested, by_unit, _unit_thresholds(threshold, made, known))
        results = results.model_copy(update={"units": units.results(by_unit, threshold, seed=0)})
    with folder.locked():
        shutil.rmtree(folder / files.PICTURES, ignore_errors=True)
        if made.model_at and loaded.settings.report_images:
            cases = write_cases([examples], predictions, made.model_at, folder)
            results = results.model_copy(update={"cases": cases})
        tested.write(folder / files.PREDICTIONS, [problem.in_words for problem in made.problems])
        (folder / files.UNIT_PREDICTIONS).unlink(missing_ok=True)
        if units:
            units.write(folder / files.UNIT_PREDICTIONS)
        write_results(folder / files.METRICS, results)
        report(folder)
    return results


def _unit_thresholds(
    threshold: float | None, made: Predicted, known: KnownPredictions
) -> np.ndarray | None:
    """Returns the threshold of each image's unit: its fold's, its site's own, or the model's."""
    if threshold is None:  # as for named classes
        return None
    if known.unit_thresholds is not None:
        return known.unit_thresholds
    own = np.broadcast_to(made.own_thresholds, len(made.predictions.labels))
    return np.where(np.isnan(own), threshold, own)


def _stored_unit_threshold(metadata: Metadata, settings: UnitSettings) -> float | None:
    rule = metadata.unit_rule(settings.unit)
    return rule.threshold if rule and rule.pooling == settings.unit_pooling else None


def _evaluation_digest(loaded: LoadedModel, data: Sequence[Path]) -> str:
    """Returns a digest of the model and the data, so that no evaluation replaces another."""
    source = SourceSettings(**loaded.settings.model_dump(include=set(SourceSettings.model_fields)))
    reading = json.dumps(
        settings_for_digest(source, _ALWAYS_IN_DIGEST), separators=(",", ":"), ensure_ascii=False
    )
    return f"{derive(0, digest_of(loaded.path), *map(str, data), reading):x}"

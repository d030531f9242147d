"""Adds what needs only the predictions to a model's results, so a finished run can gain it too."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, TypeVar, cast

import numpy as np
from pydantic import BaseModel

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.data.columns.subgroups import BLANK, OTHER, Subgroups, subgroups_of
from oncofed.data.records import Image
from oncofed.data.tables.sheet import column_key
from oncofed.metrics.calibration import calibration_line
from oncofed.metrics.heterogeneity import TESTED, heterogeneity
from oncofed.metrics.intervals import scored
from oncofed.metrics.operating import operating_point, predictive_values
from oncofed.metrics.ordinal import kappa_within, with_ordinal_scores
from oncofed.metrics.records import CalibrationLine, Measured, Scored
from oncofed.metrics.scores import Predictions
from oncofed.metrics.settings import OperatingSettings
from oncofed.privacy.microaggregation import coarsened
from oncofed.runs.evaluation.confounders import confounders_among, confounders_in
from oncofed.runs.evaluation.subtypes import subtypes_among
from oncofed.runs.predictions import ImagePredictions
from oncofed.runs.results.model import FurtherScores, ModelResults, SubgroupTest
from oncofed.runs.results.one_model import CohortPart
from oncofed.study.analyses import AnalysisSettings

_Results = TypeVar("_Results", bound=ModelResults)
_Data = TypeVar("_Data")
_Measured = TypeVar("_Measured", bound=Measured)


def analysed(
    results: _Results,
    tested: ImagePredictions,
    cohort: Sequence[Image],
    settings: AnalysisSettings,
    seed: int,
    covariates: Sequence[str] = (),
) -> _Results:
    """Adds operating points, calibration, subgroups and the cohort's description to results.

    cohort: the images of every split. covariates: columns that describe it, beside subgroups.
    """
    # A class that its site withholds is in no score.
    counts = {site: scores.test.sizes for site, scores in results.sites.items()}
    tested = tested.only(np.array([counts[i.site][i.label] > 0 for i in tested.images], bool))
    columns = subgroups_of(cohort, settings.subgroup)
    parts = {column.column: _by_value(column, tested) for column in columns}
    if results.classes:
        changes = _with_lines(results, map(calibration_line, tested.predictions.against_the_rest()))
    else:
        changes = _operating(results, tested.predictions, settings, seed)
    changes |= of_subgroups(parts, lambda part: scored(part, seed), heterogeneity)
    changes["cohort"] = cohort_parts(cohort, columns, covariates)
    is_one_fold = results.settings.get("fold")  # whose few images the whole run takes up
    if not is_one_fold and (confounders := confounders_among(tested, results.test.auc, seed)):
        changes["confounders"] = confounders
    if not is_one_fold and (subtypes := subtypes_among(tested)):
        changes["subtypes"] = subtypes
    return _with_order(results.model_copy(update=changes))


def _with_order(results: _Results) -> _Results:
    """Adds the scores of ordered classes beside every confusion matrix, however deep it lies."""

    def changed(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: changed(value) for key, value in part.items()}
        if isinstance(part, list):
            return list(map(changed, part))
        if not isinstance(part, BaseModel):
            return part
        part = part.model_copy(update={n: changed(getattr(part, n)) for n in part.model_fields_set})
        has_a_matrix = isinstance(part, Scored) and part.test.confusion
        return with_ordinal_scores(part, seed=0) if has_a_matrix else part

    if not results.data.outcome.is_ordered:
        return results
    if len(results.sites) > 1 and results.scores_each_site:
        confusions = np.array([site.test.confusion for site in results.sites.values()], float)
        results = results.model_copy(update={"within_site_kappa": kappa_within(confusions)})
    return cast(_Results, changed(results))


def analysed_from_histogram(results: _Results, settings: OperatingSettings) -> _Results:
    """Adds those analyses for a real federation, whose results hold only a histogram.

    That cannot tell one patient's images, which the intervals need.

    What the results hold already stays, since it came from finer bins than are stored.
    """

    def made_up(histogram: Sequence[tuple[float, int, int]] | None) -> Predictions:
        labels, probabilities = unbinned(histogram or [])
        rows = np.arange(len(labels))
        return Predictions(labels, probabilities, labels, rows, rows)

    def honest(measured: _Measured) -> _Measured:
        is_sound = results.test.groups >= results.test.images
        return measured if is_sound else measured.model_copy(update={"interval": None})

    def honest_line(line: CalibrationLine) -> CalibrationLine:
        return line.model_copy(update={name: honest(measured) for name, measured in line})

    results = _with_order(results)
    if confounders := confounders_in(results.subgroups, results.test.auc):
        results = results.model_copy(update={"confounders": confounders})
    if results.has_noisy_scores:  # whose few bins bear no curve's fine points
        values = [predictive_values(results, share) for share in settings.prevalence]
        return results.model_copy(update={"at_prevalence": values})
    if results.classes:
        lines = (
            scores.calibration or honest_line(calibration_line(made_up(scores.histogram)))
            for scores in results.classes.values()
        )
        return results.model_copy(update=_with_lines(results, lines))
    changes = _operating(results, made_up(results.histogram), settings, 0)
    known = {(point.fixed, point.at): point for point in results.operating_points}
    changes["operating_points"] = [
        known.get((point.fixed, point.at)) or honest(point) for point in changes["operating_points"]
    ]
    changes["calibration"] = results.calibration or honest_line(changes["calibration"])
    return results.model_copy(update=changes)


def with_coarse_histograms(results: _Results) -> _Results:
    """Merges the bins of a real test, so that the stored results single no patient out."""
    if results.has_noisy_scores:
        return results
    coarse = partial(coarsened, images_per_patient=results.test.images / (results.test.groups or 1))
    return results.with_histograms(list(map(coarse, results.histograms)))


def _with_lines(results: ModelResults, lines: Iterable[CalibrationLine]) -> dict[str, Any]:
    pairs = zip(results.classes.items(), lines, strict=True)
    return {
        "classes": {
            n: of_class.model_copy(update={"calibration": line}) for (n, of_class), line in pairs
        }
    }


def unbinned(histogram: Sequence[tuple[float, int, int]]) -> tuple[np.ndarray, np.ndarray]:
    """Returns a label and a probability for each image of a histogram."""
    centres, *counts = np.reshape(histogram, (-1, 3)).T
    repeats = np.concatenate(counts).astype(int)
    return np.repeat([0, 1], len(centres)).repeat(repeats), np.tile(centres, 2).repeat(repeats)


def of_subgroups(
    parts: Mapping[str, Mapping[str, _Data]],
    score: Callable[[_Data], Scored],
    test: Callable[[str, Mapping[str, _Data]], tuple[float | None, list[str]]],
) -> FurtherScores:
    """Returns the results' fields on subgroups. parts: predictions or sums, by column and value."""
    raw = {}
    for column, by_value in parts.items():
        known = {value: data for value, data in by_value.items() if value not in (BLANK, OTHER)}
        raw[column] = {name: test(name, known) for name in TESTED}
    n_tests = sum(p is not None for by_score in raw.values() for p, _ in by_score.values())
    tests = {
        column: {
            name: SubgroupTest(p=None if p is None else min(1.0, p * n_tests), compared=compared)
            for name, (p, compared) in by_score.items()
        }
        for column, by_score in raw.items()
    }
    scores = {
        column: {v: score(data) for v, data in part.items()} for column, part in parts.items()
    }
    return {"subgroups": scores, "subgroup_tests": tests} if parts else {}


def _operating(
    results: Scored, predictions: Predictions, settings: OperatingSettings, seed: int
) -> dict[str, Any]:
    levels: dict[Literal["specificity", "sensitivity"], tuple[float, ...]] = {
        "specificity": settings.at_specificity,
        "sensitivity": settings.at_sensitivity,
    }
    return {
        "operating_points": [
            operating_point(predictions, fixed, level, seed)
            for fixed in levels
            for level in levels[fixed]
        ],
        "calibration": calibration_line(predictions),
        "at_prevalence": [predictive_values(results, share) for share in settings.prevalence],
    }


def _by_value(subgroups: Subgroups, tested: ImagePredictions) -> dict[str, Predictions]:
    rows = rows_by_value(subgroups, tested.images)
    return {value: tested.predictions.only(mask) for value, mask in rows.items()}


def rows_by_value(subgroups: Subgroups, images: Sequence[Image]) -> dict[str, np.ndarray]:
    """Returns a mask of the images in each subgroup."""
    value_of = _value_of(subgroups)
    values = np.array([value_of[(image.source, image.path)] for image in images], object)
    return {value: values == value for value in subgroups.members}


def _value_of(subgroups: Subgroups) -> dict[object, str]:
    return {
        (image.source, image.path): value
        for value, images in subgroups.members.items()
        for image in images
    }


def cohort_parts(
    images: Sequence[Image], subgroups: Sequence[Subgroups], covariates: Sequence[str]
) -> list[CohortPart]:
    """Describes each site's splits, by the subgroups' columns and by the covariates'."""
    columns = list(subgroups)
    for name in covariates:
        if column_key(name) not in (column_key(column.column) for column in subgroups):
            with suppress(OncofedError):  # which a real site raises for a column that it lacks
                columns += subgroups_of(images, [name])
    parts, values = [], list(map(_value_of, columns))
    for (site, split), in_split in gather(images, lambda image: (image.site, image.split)).items():
        counts = {}
        for column, value_of in zip(columns, values, strict=True):
            counted = Counter(value_of[(image.source, image.path)] for image in in_split)
            counts[column.column] = {value: counted[value] for value in column.members}
        patients = len({image.group for image in in_split})
        parts.append(CohortPart(site=site, split=split or "test", patients=patients, values=counts))
    return parts

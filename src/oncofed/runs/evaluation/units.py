"""Scores breasts, exams or slides, each from its images' probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from oncofed.base.files import write_csv
from oncofed.data.columns.breasts import BREAST
from oncofed.data.columns.units import units_of
from oncofed.data.records import Image
from oncofed.metrics.decision import decide
from oncofed.metrics.histogram import histogram
from oncofed.metrics.intervals import scored
from oncofed.metrics.scores import Predictions, logits_in
from oncofed.metrics.settings import DecisionSettings
from oncofed.runs.predictions import ImagePredictions, columns_of
from oncofed.runs.results.model import UnitScores
from oncofed.study.analyses import UnitSettings
from oncofed.targets import target_for


@dataclass(frozen=True)
class UnitPredictions:
    """One prediction for each breast, exam or slide."""

    names: Sequence[str]
    sizes: Sequence[int]  # in images
    predictions: Predictions

    def results(self, settings: UnitSettings, threshold: float | None, seed: int) -> UnitScores:
        return UnitScores(
            **scored(self.predictions, seed).given,
            columns=list(settings.unit),
            pooling=settings.unit_pooling,
            threshold=threshold,
        )

    def write(self, path: Path) -> None:
        predictions = self.predictions
        columns = columns_of(predictions)
        rows = zip(
            self.names, predictions.sites.tolist(), *columns.values(), self.sizes, strict=True
        )
        write_csv(path, ("unit", "site", *columns, "images"), sorted(rows))


def units_for(settings: UnitSettings, pooling: str, images: Sequence[Image]) -> UnitSettings:
    """Returns the units asked for; or for a model of lesions, breasts, if any has two images."""
    if settings.unit or pooling != "lesions":
        return settings
    breasts = units_of(images, [BREAST], required=False).rows
    return (
        settings.model_copy(update={"unit": (BREAST,)}) if len(breasts) < len(images) else settings
    )


def pooled_probability(of_images: np.ndarray, pooling: str) -> float:
    kind, _, count = pooling.partition("-")
    most = {"mean": None, "max": 1}.get(kind, int(count or 0))
    return float(np.sort(of_images)[::-1][:most].mean())


def as_units(
    tested: ImagePredictions, settings: UnitSettings, thresholds: float | np.ndarray | None
) -> UnitPredictions:
    """Pools images' predictions into units'. A unit has cancer if any of its images has.

    thresholds: one, or that of each image's fold; none for named classes, whose images vote.
    """
    units, by_image = units_of(tested.images, settings.unit, required=False), tested.predictions
    sizes = list(map(len, units.rows))
    if thresholds is None:
        return UnitPredictions(
            units.names, sizes, target_for(by_image.classes).by_patient(by_image, units.rows)
        )
    pooled = np.array(
        [pooled_probability(by_image.probabilities[r], settings.unit_pooling) for r in units.rows]
    )
    first = np.array([rows[by_image.groups[rows].argmin()] for rows in units.rows], int)
    predictions = replace(
        by_image.only(first),
        labels=np.array([by_image.labels[rows].max() for rows in units.rows], int),
        probabilities=pooled,
        predicted=(pooled >= np.broadcast_to(thresholds, by_image.labels.shape)[first]).astype(int),
    )
    return UnitPredictions(units.names, sizes, predictions)


def unit_threshold(
    validation: ImagePredictions, units: UnitSettings, settings: DecisionSettings, of_images: float
) -> float | None:
    """Chooses the units' threshold on validation as the images' was, starting from that one."""
    if not target_for(validation.predictions.classes).has_threshold:
        return None
    by_unit = as_units(validation, units, of_images).predictions
    logits = logits_in(np.append(by_unit.probabilities, of_images))
    uncalibrated = settings.model_copy(update={"calibrate": False})
    counts = histogram(logits[:-1], by_unit.labels)
    return decide(counts, uncalibrated, neutral_logit=logits[-1], prior_odds=1)[0].threshold

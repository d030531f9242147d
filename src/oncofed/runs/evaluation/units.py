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
        found = self.predictions
        columns = columns_of(found)
        rows = zip(self.names, found.sites.tolist(), *columns.values(), self.sizes, strict=True)
        write_csv(path, ("unit", "site", *columns, "images"), sorted(rows))


def units_for(asked: UnitSettings, pooling: str, images: Sequence[Image]) -> UnitSettings:
    """Unless others are asked for, a model of lesions scores breasts, where any has two films."""
    if asked.unit or pooling != "lesions":
        return asked
    breasts = units_of(images, [BREAST], required=False).rows
    return asked.model_copy(update={"unit": (BREAST,)}) if len(breasts) < len(images) else asked


def pooled_probability(of_images: np.ndarray, pooling: str) -> float:
    kind, _, count = pooling.partition("-")
    most = {"mean": None, "max": 1}.get(kind, int(count or 0))
    return float(np.sort(of_images)[::-1][:most].mean())


def as_units(
    tested: ImagePredictions, settings: UnitSettings, thresholds: float | np.ndarray | None
) -> UnitPredictions:
    """A unit has cancer if any of its images has.

    thresholds: one, or that of each image's fold; none for named classes, whose images vote.
    """
    units, found = units_of(tested.images, settings.unit, required=False), tested.predictions
    sizes = list(map(len, units.rows))
    if thresholds is None:
        return UnitPredictions(
            units.names, sizes, target_for(found.classes).by_patient(found, units.rows)
        )
    pooled = np.array(
        [pooled_probability(found.probabilities[r], settings.unit_pooling) for r in units.rows]
    )
    first = np.array([rows[found.groups[rows].argmin()] for rows in units.rows], int)
    predictions = replace(
        found.only(first),
        labels=np.array([found.labels[rows].max() for rows in units.rows], int),
        probabilities=pooled,
        predicted=(pooled >= np.broadcast_to(thresholds, found.labels.shape)[first]).astype(int),
    )
    return UnitPredictions(units.names, sizes, predictions)


def unit_threshold(
    validation: ImagePredictions, units: UnitSettings, settings: DecisionSettings, of_images: float
) -> float | None:
    """Chosen on the validation units as the images' is on theirs, and starting from that."""
    if not target_for(validation.predictions.classes).has_threshold:
        return None
    found = as_units(validation, units, of_images).predictions
    logits = logits_in(np.append(found.probabilities, of_images))
    uncalibrated = settings.model_copy(update={"calibrate": False})
    counts = histogram(logits[:-1], found.labels)
    return decide(counts, uncalibrated, neutral_logit=logits[-1], prior_odds=1)[0].threshold

"""Scores breasts, exams or slides, each from its images' probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oncofed.base.files import write_csv
from oncofed.data.columns.breasts import BREAST
from oncofed.data.columns.units import units_of
from oncofed.data.records import Image
from oncofed.federation.settings import FederationSettings
from oncofed.metrics.histogram import histogram
from oncofed.metrics.intervals import scored
from oncofed.metrics.scores import Predictions, logits_in
from oncofed.models.settings import WITH_A_FINDER
from oncofed.runs.predictions import ImagePredictions, columns_of
from oncofed.runs.results.model import UnitScores
from oncofed.study.analyses import UnitSettings
from oncofed.targets import target_for
from oncofed.targets.units import by_unit, threshold_of_units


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
    if settings.unit or pooling not in WITH_A_FINDER:
        return settings
    breasts = units_of(images, [BREAST], required=False).rows
    return (
        settings.model_copy(update={"unit": (BREAST,)}) if len(breasts) < len(images) else settings
    )


def as_units(
    tested: ImagePredictions, settings: UnitSettings, thresholds: float | np.ndarray | None
) -> UnitPredictions:
    """Pools images' predictions into units'. thresholds: as `by_unit` takes them."""
    units = units_of(tested.images, settings.unit, required=False)
    predictions = by_unit(tested.predictions, units.rows, settings.unit_pooling, thresholds)
    return UnitPredictions(units.names, list(map(len, units.rows)), predictions)


def unit_threshold(
    validation: ImagePredictions,
    units: UnitSettings,
    settings: FederationSettings,
    of_images: float,
) -> float | None:
    """Chooses the units' threshold on validation. Under ε they have the images' own."""
    if not target_for(validation.predictions.classes).has_threshold:
        return None
    if settings.epsilon:
        return of_images
    pooled = as_units(validation, units, of_images).predictions
    counts = histogram(logits_in(pooled.probabilities), pooled.labels)
    return threshold_of_units(counts, settings, of_images)

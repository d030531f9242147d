"""Pools images' predictions into those of units, such as breasts, exams or slides."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oncofed.metrics.decision import decide
from oncofed.metrics.scores import Predictions, logits_in
from oncofed.metrics.settings import DecisionSettings
from oncofed.targets import target_for


def pooled_probability(of_images: np.ndarray, pooling: str) -> float:
    kind, _, count = pooling.partition("-")
    most = {"mean": None, "max": 1}.get(kind, int(count or 0))
    return float(np.sort(of_images)[::-1][:most].mean())


def by_unit(
    by_image: Predictions,
    units: Sequence[list[int]],
    pooling: str,
    thresholds: float | np.ndarray | None,
) -> Predictions:
    """Makes one prediction of each unit's rows. A unit has cancer if any of its images has.

    thresholds: one, or that of each image's fold; none for named classes, whose images vote.
    """
    if thresholds is None:
        return target_for(by_image.classes).by_patient(by_image, units)
    pooled = np.array([pooled_probability(by_image.probabilities[rows], pooling) for rows in units])
    first = np.array([rows[by_image.groups[rows].argmin()] for rows in units], int)
    return replace(
        by_image.only(first),
        labels=np.array([by_image.labels[rows].max() for rows in units], int),
        probabilities=pooled,
        predicted=(pooled >= np.broadcast_to(thresholds, by_image.labels.shape)[first]).astype(int),
    )


def threshold_of_units(counts: np.ndarray, settings: DecisionSettings, of_images: float) -> float:
    """Chooses the units' threshold as the images' was, starting from that one.

    counts: the histogram of the validation units' logits.
    """
    uncalibrated = settings.model_copy(update={"calibrate": False})
    neutral = logits_in(np.array([of_images]))[0]
    return decide(counts, uncalibrated, neutral_logit=neutral, prior_odds=1)[0].threshold

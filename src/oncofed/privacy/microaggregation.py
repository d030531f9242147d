"""Pools the scores of several patients, so that a histogram of them singles nobody out.

Whoever has a model and a person's image can compute that image's score. A fine histogram would
then show whether the person is in it, and with which diagnosis. Microaggregation prevents that by
replacing values with those of their group: Domingo-Ferrer and Mateo-Sanz, 2002, "Practical
data-oriented microaggregation for statistical disclosure control".
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from oncofed.privacy.settings import SMALLEST_GROUP

# Each bin has a probability, and its images without and with cancer.
Histogram = Sequence[tuple[float, int, int]]
_LARGEST_LOGIT = 1e6  # so that its square stays finite


def microaggregated(
    logits: np.ndarray, labels: np.ndarray, patients: np.ndarray, minimum: int
) -> np.ndarray:
    """Returns made-up logits that keep only the mean and the spread of each group of neighbours.

    A group is of one class, and holds at least `minimum` patients if the class does.
    """
    if minimum <= 1:
        return logits
    made_up = logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    for label in np.unique(labels):
        (rows,) = np.nonzero(labels == label)
        rows = rows[np.argsort(logits[rows], kind="stable")]
        for group in np.split(rows, _group_starts(patients[rows], minimum)):
            quantiles = ndtri((np.arange(len(group)) + 0.5) / len(group))
            values = made_up[group]
            made_up[group] = values.mean() + values.std() * quantiles / (quantiles.std() or 1)
    return made_up


def _group_starts(patients: np.ndarray, minimum: int) -> list[int]:
    """Returns where each group but the first starts. Too short a remainder joins the last group."""
    ends, seen = [], set()
    for place, patient in enumerate(patients, start=1):
        seen.add(patient)
        if len(seen) == minimum:
            ends.append(place)
            seen.clear()
    return ends[:-1]


def coarsened(histogram: Histogram, images_per_patient: float) -> Histogram:
    """Merges neighbouring bins until each holds several patients' worth of images.

    A merged bin stands at the mean probability of its images.
    """
    least = SMALLEST_GROUP * images_per_patient
    merged: list[np.ndarray] = []  # each bin's summed probability, and its two counts
    for probability, *counts in histogram:
        if not merged or merged[-1][1:].sum() >= least:
            merged.append(np.zeros(3))
        merged[-1] += [probability * sum(counts), *counts]
    if len(merged) > 1 and merged[-1][1:].sum() < least:
        merged[-2:] = [merged[-2] + merged[-1]]
    return [(float(total / (n0 + n1)), int(n0), int(n1)) for total, n0, n1 in merged]

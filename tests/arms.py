"""Made-up arms of a comparison."""

import numpy as np

from oncofed.metrics.paired import samples_of
from oncofed.metrics.scores import Predictions

MANY = frozenset((label, group) for label in (0, 1) for group in range(100_000))
LABELS = np.arange(200) % 2


def arm(values, groups=None):
    groups = np.arange(len(LABELS)) if groups is None else groups
    runs = {
        seed: Predictions(LABELS, 1 / (1 + np.exp(-z)), (z > 0) * 1, groups, LABELS * 0)
        for seed, z in enumerate(values)
    }
    return samples_of(runs, ["auc", "balanced_accuracy"])


def logits(random, skill, seeds=3):
    return skill * (2 * LABELS - 1) + random.normal(size=(seeds, len(LABELS)))

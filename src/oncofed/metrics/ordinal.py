"""Scores of ordered classes, which count a call the less wrong the nearer it is.

They need only the confusion matrix, which every kind of test has.
"""

import numpy as np

from oncofed.base.seeds import stream
from oncofed.metrics.intervals import RESAMPLES, percentiles
from oncofed.metrics.records import Scored
from oncofed.metrics.scores import Scores, as_numbers, ratio


def ordinal_scores(confusion: np.ndarray) -> Scores:
    """Returns quadratically weighted kappa (Cohen, 1968), and the share within one step.

    confusion: (..., labels, calls).
    """
    steps = np.abs(np.subtract.outer(*[np.arange(confusion.shape[-1])] * 2))
    labels, calls = confusion.sum(axis=-1), confusion.sum(axis=-2)
    images = labels.sum(axis=-1)
    by_chance = np.einsum("...i,ij,...j->...", labels, steps**2, calls)
    observed = (confusion * steps**2).sum(axis=(-2, -1))
    # With one class in the test, kappa is 0 whatever the model does.
    kappa = np.where((labels > 0).sum(axis=-1) > 1, 1 - ratio(observed * images, by_chance), np.nan)
    return {"kappa": kappa, "within_one": ratio((confusion * (steps <= 1)).sum((-2, -1)), images)}


def kappa_within(confusions: np.ndarray) -> float | None:
    """Returns kappa against each site's own chance, which knowing the site cannot raise.

    confusions: (sites, labels, calls).
    """
    squares = np.subtract.outer(*[np.arange(confusions.shape[-1])] * 2) ** 2
    labels, calls = confusions.sum(axis=2), confusions.sum(axis=1)
    by_chance = np.einsum("si,ij,sj->s", labels, squares, calls) / labels.sum(axis=1).clip(1)
    return 1 - float((confusions * squares).sum() / by_chance.sum()) if by_chance.sum() else None


def with_ordinal_scores(scored: Scored, seed: int) -> Scored:
    """Adds both scores, with intervals from a Poisson bootstrap of the matrix.

    That takes each patient's images to be called alike, which errs wide. It allows for one more
    patient, of any label and call, and for any noise.
    """
    test, random = scored.test, stream(seed, "ordinal")
    confusion, per_patient = np.array(test.confusion, float), test.images / (test.groups or 1) or 1
    shape = RESAMPLES, *confusion.shape
    drawn = per_patient * random.poisson(confusion / per_patient + 1 / confusion.size, shape)
    resamples = ordinal_scores((drawn + random.normal(0, test.noise_std, shape)).clip(0))
    values, intervals = as_numbers(ordinal_scores(confusion)), {}
    for name, value in values.items():
        if value is not None and (ends := percentiles(resamples[name])):
            # Noisy counts are cut off at zero, which lowers both scores. The truth may lie above.
            high = max(ends[1], 2 * value - ends[0] if test.noise_std else value)
            intervals[name] = min(ends[0], value), min(high, 1.0)
    changes = {
        "test": test.model_copy(update=values),
        "intervals": scored.intervals.model_copy(update=dict.fromkeys(values) | intervals),
    }
    return scored.model_copy(update=changes)

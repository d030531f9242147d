"""What a site says of its validation images: counts of logits, and summed losses."""

from itertools import starmap

import numpy as np

from oncofed.algorithms.ridge import relative_weights
from oncofed.data.examples import Examples
from oncofed.metrics.classes import against_the_rest, losses_of
from oncofed.metrics.histogram import histogram
from oncofed.metrics.scores import confusion_matrix
from oncofed.privacy.microaggregation import microaggregated

_FURTHEST = 50  # a logit that counts in the moments


def validation_sums(
    logits: np.ndarray,
    examples: Examples,
    training: np.ndarray,
    minimum: int,
    *,
    within_sites: bool,
    is_masked: bool,
) -> dict[str, np.ndarray]:
    """Returns the sums for each head, whose logits are laid out as `Heads.logits` gives them.

    training: the disclosed images of each class. minimum: the fewest patients to pool.
    """
    labels = examples.labels

    def pooled_histogram(values: np.ndarray, sides: np.ndarray) -> np.ndarray:
        return histogram(microaggregated(values, sides, examples.groups, minimum), sides)

    finite = np.nan_to_num(logits)
    with np.errstate(invalid="ignore"):  # a logit that is not finite shows in the loss
        if logits.ndim == 2:
            losses = np.logaddexp(0, logits * (1 - 2 * labels)).sum(axis=1) + 0 * logits.sum(axis=1)
            found = {
                "histograms": np.stack([pooled_histogram(row, labels) for row in finite]),
                "losses": losses,
            }
        else:
            calls = (confusion_matrix(labels, own.argmax(axis=1), len(training)) for own in finite)
            by_class = (against_the_rest(own, labels) for own in finite)
            found = {
                "histograms": np.array([list(starmap(pooled_histogram, own)) for own in by_class]),
                "losses": np.stack([losses_of(own, labels) for own in logits]),
                "confusion": np.array(list(calls), float),
            }
            training = np.column_stack([training.sum() - training, training])
    weights = relative_weights(training, within_sites)
    if not is_masked:
        return found | {"balanced": found["histograms"] * weights[..., None]}
    # In a total of weighted histograms, the weight in each bin would show whose image that is.
    moments = [
        _moments(own, labels)
        if own.ndim == 1
        else np.stack([_moments(*each) for each in against_the_rest(own, labels)])
        for own in finite
    ]
    return found | {"moments": np.array(moments) * weights[..., None]}


def _moments(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(2, 3): each class's count, sum and sum of squares."""
    return np.eye(2)[labels].T @ logits.clip(-_FURTHEST, _FURTHEST)[:, None] ** np.arange(3)

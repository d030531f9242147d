"""What a site says of its validation images: counts of logits, and summed losses."""

import numpy as np

from oncofed.algorithms.ridge import relative_weights
from oncofed.metrics.classes import against_the_rest, histograms_of, losses_of
from oncofed.metrics.histogram import histogram
from oncofed.metrics.scores import confusion_matrix

_FURTHEST = 50  # a logit that counts in the moments


def validation_sums(
    logits: np.ndarray,
    labels: np.ndarray,
    training: np.ndarray,
    *,
    within_sites: bool,
    is_masked: bool,
) -> dict[str, np.ndarray]:
    """For each head. logits: as `Heads.logits`. training: the disclosed images of each class."""
    finite = np.nan_to_num(logits)
    with np.errstate(invalid="ignore"):  # a logit that is not finite shows in the loss
        if logits.ndim == 2:
            losses = np.logaddexp(0, logits * (1 - 2 * labels)).sum(axis=1) + 0 * logits.sum(axis=1)
            found = {
                "histograms": np.stack([histogram(row, labels) for row in finite]),
                "losses": losses,
            }
        else:
            calls = (confusion_matrix(labels, own.argmax(axis=1), len(training)) for own in finite)
            found = {
                "histograms": np.stack([histograms_of(own, labels) for own in finite]),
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

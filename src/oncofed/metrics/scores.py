"""Scores of predictions. Images may carry weights, many sets at once, which is the bootstrap.

Inside, an undefined score is NaN; `as_numbers` makes it None.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

Scores = dict[str, np.ndarray]
_EPSILON = np.finfo(np.float64).eps


@dataclass(frozen=True)
class Predictions:
    labels: np.ndarray  # 1 is cancer
    probabilities: np.ndarray
    predicted: np.ndarray
    groups: np.ndarray  # patients, joined with their copies
    sites: np.ndarray

    def at(self, site: str) -> "Predictions":
        return self.only(self.sites == site)

    def only(self, chosen: np.ndarray) -> "Predictions":
        return Predictions(*(column[chosen] for column in vars(self).values()))


def concatenate(parts: list[Predictions]) -> Predictions:
    return Predictions(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    top, bottom = np.broadcast_arrays(top, bottom)
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom != 0)


def from_confusion(tn: np.ndarray, fp: np.ndarray, fn: np.ndarray, tp: np.ndarray) -> Scores:
    cancers, others, images = tp + fn, tn + fp, tn + fp + fn + tp

    def by_support(of_cancers: np.ndarray, of_others: np.ndarray) -> np.ndarray:
        """Averages a score over the classes by their sizes. An absent class adds nothing."""
        parts = np.where(cancers, cancers * of_cancers, 0) + np.where(others, others * of_others, 0)
        return ratio(parts, images)

    sensitivity, specificity = ratio(tp, cancers), ratio(tn, others)
    precision, npv = ratio(tp, tp + fp), ratio(tn, tn + fn)
    f1 = ratio(2 * tp, 2 * tp + fp + fn)
    return {
        "sensitivity": sensitivity,
        "specificity": specificity,
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "accuracy": ratio(tp + tn, images),
        "precision": precision,
        "npv": npv,
        "f1": f1,
        "weighted_precision": by_support(precision, npv),
        "weighted_recall": by_support(sensitivity, specificity),
        "weighted_f1": by_support(f1, ratio(2 * tn, 2 * tn + fp + fn)),
    }


def from_ranks(others: np.ndarray, cancers: np.ndarray) -> Scores:
    """AUC and average precision, from each class's counts at each score, the highest first."""
    false, true = others.cumsum(axis=-1), cancers.cumsum(axis=-1)
    all_others, all_cancers = others.sum(axis=-1), cancers.sum(axis=-1)
    precisions = (cancers * np.nan_to_num(ratio(true, true + false))).sum(axis=-1)
    return {
        "auc": ratio((others * (true - cancers / 2)).sum(axis=-1), all_others * all_cancers),
        "average_precision": ratio(precisions, all_cancers * (all_others > 0)),
    }


def ranked(labels: np.ndarray, values: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The arguments of `from_ranks`."""
    if not len(labels):
        return [weights, weights]
    order = np.argsort(-values, kind="stable")
    starts = np.flatnonzero(np.diff(values[order], prepend=np.inf))
    return [np.add.reduceat((weights * (labels == c))[..., order], starts, axis=-1) for c in (0, 1)]


def auc(labels: np.ndarray, values: np.ndarray) -> float:
    return float(from_ranks(*ranked(labels, values, np.ones(len(labels))))["auc"])


def within_sites(predictions: Predictions, weights: np.ndarray) -> Scores:
    """The AUC on pairs of images from one site, which no difference between sites can move."""
    right = pairs = np.zeros(weights.shape[:-1])
    for site in np.unique(predictions.sites):
        here = predictions.sites == site
        counts = ranked(
            predictions.labels[here], predictions.probabilities[here], weights[..., here]
        )
        own = counts[0].sum(axis=-1) * counts[1].sum(axis=-1)
        right, pairs = right + np.nan_to_num(from_ranks(*counts)["auc"]) * own, pairs + own
    return {"auc": ratio(right, pairs)}


def mean_of_sites(predictions: Predictions, weights: np.ndarray) -> Scores:
    """The mean of the sites' own AUCs, in which a small site counts as much as a large one."""
    aucs = []
    for here in (predictions.sites == site for site in np.unique(predictions.sites)):
        own = predictions.labels[here], predictions.probabilities[here], weights[..., here]
        aucs.append(from_ranks(*ranked(*own))["auc"])
    return {"auc": ratio(np.nansum(aucs, axis=0), np.isfinite(aucs).sum(axis=0))}


def confusion(predictions: Predictions, weights: np.ndarray) -> dict[str, np.ndarray]:
    cells = 2 * predictions.labels + predictions.predicted
    names = ("tn", "fp", "fn", "tp")
    return {name: weights[..., cells == cell].sum(axis=-1) for cell, name in enumerate(names)}


def logits_in(probabilities: np.ndarray) -> np.ndarray:
    """Finite, even for a probability that was rounded to 0 or 1."""
    return logit(probabilities.clip(_EPSILON, 1 - _EPSILON))


def losses(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Each image's cross-entropy and squared error."""
    given = predictions.probabilities
    of_truth = np.where(predictions.labels, given, 1 - given).clip(_EPSILON, 1 - _EPSILON)
    return -np.log(of_truth), (1 - of_truth) ** 2


def score(predictions: Predictions, weights: np.ndarray | None = None) -> Scores:
    """Every score. weights: (images,) or (sets, images)."""
    labels, probabilities = predictions.labels, predictions.probabilities
    weights = np.ones(len(labels)) if weights is None else weights
    entropy, squared = losses(predictions)
    return {
        **from_ranks(*ranked(labels, probabilities, weights)),
        **from_confusion(**confusion(predictions, weights)),
        "loss": ratio((weights * entropy).sum(axis=-1), weights.sum(axis=-1)),
        "brier": ratio((weights * squared).sum(axis=-1), weights.sum(axis=-1)),
    }


def as_number(value: float | np.ndarray) -> float | None:
    return None if np.isnan(value) else float(value)


def as_numbers(scores: Scores) -> dict[str, float | None]:
    return {name: as_number(value) for name, value in scores.items()}

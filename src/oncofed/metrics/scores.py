"""Scores of predictions. Images may carry weights, many sets at once, which is the bootstrap.

Inside, an undefined score is NaN; `as_numbers` makes it None.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

Scores = dict[str, np.ndarray]
CELLS = ("tn", "fp", "fn", "tp")
_EPSILON = np.finfo(np.float64).eps
_COLUMNS = ("labels", "probabilities", "predicted", "groups", "sites")


@dataclass(frozen=True)
class Predictions:
    """Each image's label, probability, call, patient and site."""

    labels: np.ndarray  # 1 is cancer; or a place among the classes
    probabilities: np.ndarray  # of cancer; or (images, classes)
    predicted: np.ndarray
    groups: np.ndarray  # patients, joined with their copies
    sites: np.ndarray
    classes: tuple[str, ...] = ()  # their names, if the target is not cancer against the rest

    def at(self, site: str) -> "Predictions":
        return self.only(self.sites == site)

    def only(self, chosen: np.ndarray) -> "Predictions":
        return replace(self, **{name: getattr(self, name)[chosen] for name in _COLUMNS})

    def probability_of(self, labels: np.ndarray) -> np.ndarray:
        """Returns each example's probability of the label given for it."""
        if not self.classes:
            return np.where(labels, self.probabilities, 1 - self.probabilities)
        return self.probabilities[np.arange(len(labels)), labels]

    def against_the_rest(self) -> list["Predictions"]:
        """Returns one-vs-rest predictions for each class, in which it stands where cancer would."""
        if not self.classes:
            return [self]
        return [
            Predictions(
                (self.labels == label).astype(int),
                self.probabilities[:, label],
                (self.predicted == label).astype(int),
                self.groups,
                self.sites,
            )
            for label in range(len(self.classes))
        ]


def concatenate(parts: list[Predictions]) -> Predictions:
    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS}
    return Predictions(**columns, classes=parts[0].classes)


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


def mean_of_defined(values: np.ndarray, weights: np.ndarray | float = 1) -> np.ndarray:
    """Returns the mean of the finite values along the last axis."""
    weights = weights * np.isfinite(values)
    return ratio((np.nan_to_num(values) * weights).sum(axis=-1), weights.sum(axis=-1))


def over_classes(by_class: Scores, sizes: np.ndarray) -> Scores:
    """Returns macro scores: the means of the one-vs-rest scores of the classes that have images.

    They are undefined unless several have. by_class: scores as (..., classes). sizes: each class's
    images, likewise.
    """
    by_class = by_class | {
        "precision": np.nan_to_num(by_class["precision"])
    }  # of a class never called
    # With one class, a mean over classes would pass that class's score off as all of theirs.
    counted = (sizes > 0) & ((sizes > 0).sum(axis=-1, keepdims=True) > 1)
    means = {name: mean_of_defined(values, counted) for name, values in by_class.items()}
    accuracy = mean_of_defined(by_class["sensitivity"], sizes)
    return means | {
        "balanced_accuracy": means["sensitivity"],
        "accuracy": accuracy,
        "weighted_recall": accuracy,
        "weighted_precision": mean_of_defined(by_class["precision"], sizes),
        "weighted_f1": mean_of_defined(by_class["f1"], sizes),
    }


def as_two_sizes(sizes: np.ndarray) -> np.ndarray:
    """Returns two class sizes on which an AUC is about as sure as these classes' macro AUC."""
    present = sizes[sizes > 0]
    return np.full(2, len(present) ** 2 / (1 / present).sum() / 2 if len(present) else 0)


def from_ranks(others: np.ndarray, cancers: np.ndarray) -> Scores:
    """Returns the AUC and average precision, from each class's counts by score, highest first."""
    false, true = others.cumsum(axis=-1), cancers.cumsum(axis=-1)
    all_others, all_cancers = others.sum(axis=-1), cancers.sum(axis=-1)
    precisions = (cancers * np.nan_to_num(ratio(true, true + false))).sum(axis=-1)
    return {
        "auc": ratio((others * (true - cancers / 2)).sum(axis=-1), all_others * all_cancers),
        "average_precision": ratio(precisions, all_cancers * (all_others > 0)),
    }


def ranked(labels: np.ndarray, values: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Returns each class's weight at each distinct value, as `from_ranks` takes them."""
    if not len(labels):
        return [weights, weights]
    order = np.argsort(-values, kind="stable")
    starts = np.flatnonzero(np.diff(values[order], prepend=np.inf))
    return [np.add.reduceat((weights * (labels == c))[..., order], starts, axis=-1) for c in (0, 1)]


def auc(labels: np.ndarray, values: np.ndarray) -> float:
    return float(from_ranks(*ranked(labels, values, np.ones(len(labels))))["auc"])


def within_sites(predictions: Predictions, weights: np.ndarray) -> Scores:
    """Returns the AUC on pairs of images from one site, which no gap between sites can move."""
    if predictions.classes:
        aucs = [within_sites(binary, weights)["auc"] for binary in predictions.against_the_rest()]
        return {"auc": mean_of_defined(np.stack(aucs, axis=-1))}
    right = pairs = np.zeros(weights.shape[:-1])
    for site in np.unique(predictions.sites):
        here = predictions.sites == site
        counts = ranked(
            predictions.labels[here], predictions.probabilities[here], weights[..., here]
        )
        site_pairs = counts[0].sum(axis=-1) * counts[1].sum(axis=-1)
        right, pairs = (
            right + np.nan_to_num(from_ranks(*counts)["auc"]) * site_pairs,
            pairs + site_pairs,
        )
    return {"auc": ratio(right, pairs)}


def scores_within_sites(predictions: Predictions, weights: np.ndarray) -> Scores:
    """Returns the AUC and the balanced accuracy within sites. The second is the calls' AUC."""
    calls = predictions.predicted
    as_scores = np.eye(len(predictions.classes))[calls] if predictions.classes else calls * 1.0
    of_calls = within_sites(replace(predictions, probabilities=as_scores), weights)["auc"]
    return within_sites(predictions, weights) | {"balanced_accuracy": of_calls}


def mean_of_sites(predictions: Predictions, weights: np.ndarray) -> Scores:
    """Returns the mean of the sites' own AUCs, in which a small site counts as a large one does."""
    masks = (predictions.sites == site for site in np.unique(predictions.sites))
    aucs = [within_sites(predictions.only(here), weights[..., here])["auc"] for here in masks]
    return {"auc": mean_of_defined(np.stack(aucs, axis=-1))}


def confusion(predictions: Predictions, weights: np.ndarray) -> dict[str, np.ndarray]:
    cells = 2 * predictions.labels + predictions.predicted
    return {name: weights[..., cells == cell].sum(axis=-1) for cell, name in enumerate(CELLS)}


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts the images, with a row for each label and a column for each call."""
    return np.bincount(classes * labels + predicted, minlength=classes**2).reshape(classes, classes)


def logits_in(probabilities: np.ndarray) -> np.ndarray:
    """Returns logits that are finite, even for a probability that was rounded to 0 or 1."""
    return logit(probabilities.clip(_EPSILON, 1 - _EPSILON))


def losses(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Returns each image's cross-entropy and squared error."""
    of_truth = predictions.probability_of(predictions.labels).clip(_EPSILON, 1 - _EPSILON)
    return -np.log(of_truth), (1 - of_truth) ** 2


def of_own_class(predictions: Predictions) -> Predictions:
    """Turns named classes into one, whose probability is that of each image's true class.

    Only its loss means anything.
    """
    of_truth = predictions.probability_of(predictions.labels)
    return replace(
        predictions, labels=np.ones(len(of_truth), int), probabilities=of_truth, classes=()
    )


def score(predictions: Predictions, weights: np.ndarray | None = None) -> Scores:
    """Returns every score. weights: (images,) or (sets, images)."""
    labels, probabilities = predictions.labels, predictions.probabilities
    weights = np.ones(len(labels)) if weights is None else weights
    if predictions.classes:
        by_class = [score(binary, weights) for binary in predictions.against_the_rest()]
        stacked = {
            name: np.stack([scores[name] for scores in by_class], axis=-1) for name in by_class[0]
        }
        sizes = weights @ np.eye(len(by_class))[labels]
        loss = ratio(weights @ losses(of_own_class(predictions))[0], weights.sum(axis=-1))
        return over_classes(stacked, sizes) | {"loss": loss}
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

"""Validation, calibration and pooling for named classes, whose logits are (images, classes)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax, logsumexp

from oncofed.metrics.decision import LOOSE, TIGHT, Decision, decide
from oncofed.metrics.histogram import expected_auc, histogram
from oncofed.metrics.scores import Predictions
from oncofed.metrics.settings import DecisionSettings

SCALES = 2 ** np.linspace(-3, 3, 25)  # of the logits, which calibration chooses from
UNSCALED = len(SCALES) // 2
_LOOSE, _TIGHT = 0.7, 0.25  # how far the scale's logarithm is expected to stray


def histograms_of(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each class's histogram of its log odds against the rest: (classes, 2, BINS)."""
    return np.stack([histogram(*own) for own in against_the_rest(logits, labels)])


def against_the_rest(logits: np.ndarray, labels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each class, the logits and labels in which it stands where cancer would."""
    return [
        (own - logsumexp(np.delete(logits, label, 1), 1), (labels == label) * 1)
        for label, own in enumerate(logits.T)
    ]


def losses_of(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The summed cross-entropy of each class's images, at each scale: (classes, SCALES)."""
    is_own = np.eye(logits.shape[1])[labels]
    if not len(labels):
        return np.zeros((logits.shape[1], len(SCALES)))
    return -np.einsum("sic,ic->cs", log_softmax(SCALES[:, None, None] * logits, axis=2), is_own)


def expected_macro_auc(counts: np.ndarray, weighted: np.ndarray | None = None) -> float | None:
    """The mean `expected_auc` of the classes that have one."""
    pairs = zip(counts, counts if weighted is None else weighted, strict=True)
    aucs = [auc for pair in pairs if (auc := expected_auc(*pair)) is not None]
    return float(np.mean(aucs)) if aucs else None


def as_two_sizes(sizes: np.ndarray) -> np.ndarray:
    """Two classes' sizes, on which an AUC would be about as sure as these classes' macro AUC."""
    present = sizes[sizes > 0]
    return np.full(2, len(present) ** 2 / (1 / present).sum() / 2 if len(present) else 0)


def decide_between(
    losses: np.ndarray,
    sizes: np.ndarray,
    settings: DecisionSettings,
    *,
    training: np.ndarray,
    is_prior_free: bool,
    is_personal: bool = False,
) -> Decision:
    """Temperature scaling (Guo et al., 2017), and then the classes' shares in training.

    losses: as `losses_of`, on validation. sizes, training: each class's images there, and in
    training. is_prior_free: the logits take the classes to be equally common.
    """
    even = np.full(len(training), 1 / len(training))
    shares = training.clip(0.5) / training.clip(0.5).sum()
    scale, shifts, held = 1.0, np.zeros(len(shares)), even if is_prior_free else shares
    if settings.calibrate:
        # For prior-free logits, each class counts alike, but for no more than its images can tell.
        weights = 1 / sizes.clip(1) if is_prior_free else np.ones(len(sizes))
        weights *= (weights @ sizes) / max(weights**2 @ sizes, 1e-12)
        strain = np.log(SCALES) / (_TIGHT if is_personal else _LOOSE)
        scale = SCALES[(weights @ losses + strain**2 / 2).argmin()]
        shifts, held = np.log(shares) * is_prior_free, shares
    thresholds = even if settings.threshold == "half" else held
    return Decision(
        float(scale), shifts=tuple(shifts.tolist()), thresholds=tuple(thresholds.tolist())
    )


def decide_on(
    logits: np.ndarray,
    labels: np.ndarray,
    settings: DecisionSettings,
    training: np.ndarray,
    *,
    is_personal: bool = False,
) -> tuple[Decision, str | None]:
    """For a closed-form head of either kind of task. training: each class's images there."""
    if logits.ndim == 1:
        others, cancers = training.clip(1)
        return decide(
            histogram(logits, labels),
            settings,
            neutral_logit=0.0,
            prior_odds=cancers / others,
            leeway=TIGHT if is_personal else LOOSE,
        )
    losses, sizes = losses_of(logits, labels), np.bincount(labels, minlength=len(training))
    return decide_between(
        losses, sizes, settings, training=training, is_prior_free=True, is_personal=is_personal
    ), None


def pooled(found: Predictions, members: Sequence[Sequence[int]]) -> Predictions:
    """One prediction for each set of rows: the mean probabilities, the commonest label and call."""
    kinds = np.eye(len(found.classes))

    def means(columns: np.ndarray) -> np.ndarray:
        return np.array([columns[list(rows)].mean(axis=0) for rows in members]).reshape(
            -1, len(kinds)
        )

    probabilities = means(found.probabilities)
    return replace(
        found.only(np.array([min(rows, key=found.groups.__getitem__) for rows in members], int)),
        labels=means(kinds[found.labels]).argmax(axis=1),
        probabilities=probabilities,
        predicted=(means(kinds[found.predicted]) + 1e-9 * probabilities).argmax(axis=1),
    )

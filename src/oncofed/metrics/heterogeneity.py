"""Tests whether a score differs between subgroups, by Cochran's Q.

Each score is a mean over images: of hits, or for the AUC of DeLong's placements. Their variance is
pooled over the subgroups, as if these did not differ, and grows with the correlation among one
patient's images. For sensitivity and one image a patient, this is Pearson's chi-squared test.
"""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtri
from scipy.stats import rankdata

from oncofed.metrics import scores, sums
from oncofed.metrics.records import Scored
from oncofed.metrics.scores import Predictions

TESTED = ("auc", "sensitivity", "specificity")
FEWEST_PATIENTS = 10  # of each class that the score reads, for a subgroup to be in its test
_NO_SPREAD = 1e-12
CLASSES_READ = {"auc": (0, 1), "sensitivity": (1,), "specificity": (0,)}


def heterogeneity(
    score: str, subgroups: Mapping[str, Predictions]
) -> tuple[float | None, list[str]]:
    """Returns the p-value, and the subgroups that were large enough to be compared."""
    terms = {name: _terms_by_class(score, part) for name, part in subgroups.items()}
    large = [
        name
        for name, by_class in terms.items()
        if all(len(np.unique(patients)) >= FEWEST_PATIENTS for _, patients in by_class)
    ]
    if len(large) < 2:
        return None, []
    variances = np.zeros(len(large))
    for of_class in zip(*(terms[name] for name in large), strict=True):
        variances += _variances(*zip(*of_class, strict=True))
    if not variances.all():  # every image has the same outcome
        return 1.0, large
    means = np.array([scores.score(subgroups[name])[score] for name in large])
    q = ((means - np.average(means, weights=1 / variances)) ** 2 / variances).sum()
    return float(chdtrc(len(large) - 1, q)), large


def _terms_by_class(score: str, predictions: Predictions) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns the images' terms and their patients, for each class that the score reads.

    The score varies as the sum of those classes' mean terms does. A macro score is a mean of scores
    against the rest, so an image's term adds up its weighted parts in all of them.
    """
    labels, groups = predictions.labels, predictions.groups
    if not predictions.classes:
        return [(terms_of(score, predictions, c), groups[labels == c]) for c in CLASSES_READ[score]]
    classes, terms = len(predictions.classes), np.zeros(len(labels))
    if len(np.unique(labels)) == classes:
        for binary, side in product(predictions.against_the_rest(), CLASSES_READ[score]):
            rows = binary.labels == side
            terms[rows] += terms_of(score, binary, side) / rows.sum() / classes
    return [(terms[labels == c] * (labels == c).sum(), groups[labels == c]) for c in range(classes)]


def heterogeneity_of_sums(
    score: str, subgroups: Mapping[str, sums.Sums]
) -> tuple[float | None, list[str]]:
    """Tests as `heterogeneity` does, from real sites' sums, by an analysis of variance.

    The variances are those of the resamples.
    """
    counts = {name: _patients_read(score, part["patients"]) for name, part in subgroups.items()}
    large = [name for name, patients in counts.items() if patients.min() >= FEWEST_PATIENTS]
    if len(large) < 2:
        return None, []
    sizes = np.array([1 / (1 / counts[name]).sum() for name in large])
    rows = np.array([sums.resampled(subgroups[name])[score] for name in large])
    freedom = (sizes - 1).sum()
    within = (sizes**2 * np.nanvar(rows[:, 1:], axis=1)).sum() / freedom
    between = sizes @ (rows[:, 0] - np.average(rows[:, 0], weights=sizes)) ** 2 / (len(large) - 1)
    if between < _NO_SPREAD:
        return 1.0, large
    return float(fdtrc(len(large) - 1, freedom, between / max(within, _NO_SPREAD))), large


def heterogeneity_of_intervals(
    score: str, subgroups: Mapping[str, Scored]
) -> tuple[float | None, list[str]]:
    """Tests as `heterogeneity` does, from noisy scores, whose intervals give their variances."""
    rows = {}
    for name, scored in subgroups.items():
        sizes = np.array(scored.test.sizes)
        patients = sizes if scored.test.confusion else sizes[list(CLASSES_READ[score])]
        value, ends = scored.test[score], scored.intervals[score]
        if value is not None and ends and patients.min() >= FEWEST_PATIENTS:
            rows[name] = value, (max(value - ends[0], ends[1] - value) / ndtri(0.975)) ** 2
    if len(rows) < 2:
        return None, []
    means, variances = np.array(list(rows.values())).T
    q = ((means - np.average(means, weights=1 / variances)) ** 2 / variances).sum()
    return float(chdtrc(len(rows) - 1, q)), list(rows)


def _patients_read(score: str, patients: np.ndarray) -> np.ndarray:
    """Returns the patients of each class that the score reads. A macro score reads every class."""
    return patients[:, 2] if patients.ndim > 1 else patients[1:3][list(CLASSES_READ[score])]


def terms_of(score: str, predictions: Predictions, label: int) -> np.ndarray:
    """Returns a number from 0 to 1 for each image of the class. Their mean is the score."""
    in_class = predictions.labels == label
    if score != "auc":
        return (predictions.predicted[in_class] == label).astype(float)
    if in_class.all():  # with no other class, no image has a placement
        return np.full(len(in_class), np.nan)
    values = predictions.probabilities if label else -predictions.probabilities
    return (rankdata(values)[in_class] - rankdata(values[in_class])) / (~in_class).sum()


def _variances(terms: Sequence[np.ndarray], patients: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the variance of each subgroup's mean, if all have one distribution."""
    every = np.concatenate(terms)
    centre, variance = every.mean(), every.var()
    products, pairs = 0.0, []  # over the ordered pairs of one patient's images
    for x, groups in zip(terms, patients, strict=True):
        _, patient, images = np.unique(groups, return_inverse=True, return_counts=True)
        products += (np.bincount(patient, x - centre) ** 2).sum() - ((x - centre) ** 2).sum()
        pairs.append((images * (images - 1)).sum())
    covariance = np.clip(products / max(sum(pairs), 1), 0, variance)
    sizes = np.array([len(x) for x in terms])
    return (sizes * variance + np.array(pairs) * covariance) / sizes**2

"""Judges whether a site's data agrees with the other sites', and words the alarms.

The site scores its own training images with a head that it had no part in. If that head ranks two
of its classes clearly the wrong way round, then its labels mean the opposite of the others'.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Literal, get_args

import numpy as np
from scipy.special import ndtri

from oncofed.base.wording import some_of
from oncofed.metrics.scores import auc, ranked

# reversed: its labels are. foreign: its features seem to be another encoder's.
Verdict = Literal["unclear", "agrees", "reversed", "foreign"]
Moments = Sequence[np.ndarray]  # each feature's mean, and its standard deviation
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
_FALSE_ALARMS = 0.05  # the chance of one in a federation whose heads are of no use at all
_REVERSED_AUC = 0.4  # a large site may be a little below chance for many other reasons
# TCGA's sites, even within one subtype, reach 0.26 or more. Shuffled features reach about 0.06.
_LEAST_CORRELATION, _FAINTEST_PATTERN = 0.2, 0.25


def verdict_of_logits(
    logits: np.ndarray, labels: np.ndarray, patients: np.ndarray, classes: list[int], n_sites: int
) -> Verdict:
    """Judges by Mann and Whitney's test of each pair of the classes. logits: (images, classes)."""
    z_scores = []
    for one, other in combinations(classes, 2):
        rows = np.isin(labels, (one, other))
        area = auc((labels[rows] == other).astype(int), logits[rows, other] - logits[rows, one])
        m, n = (len(np.unique(patients[labels == label])) for label in (one, other))
        z_score = (area - 0.5) / ((m + n + 1) / (12 * m * n)) ** 0.5
        z_scores.append(z_score if area < _REVERSED_AUC else max(z_score, 0))
    return verdict_of(np.array(z_scores), n_sites)


def leads(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns Mann and Whitney's statistic for each pair of classes, for noise to be added.

    It is the rightly ranked pairs less the wrongly ranked, over √(m² + n²) for classes that weigh
    m and n. A patient whose weights add up to 1 moves the whole result by at most 1.
    """
    n_classes, statistics = logits.shape[1], []
    for one, other in combinations(range(n_classes), 2):
        rows = np.isin(labels, (one, other))
        scores = logits[rows, other] / 2 - logits[rows, one] / 2  # which cannot overflow
        first, second = ranked((labels[rows] == other).astype(int), scores, weights[rows])
        lead = first @ (2 * second.cumsum() - second - second.sum())
        statistics.append(lead / max(np.hypot(first.sum(), second.sum()), 1e-9))
    return np.array(statistics) * _scale_of_leads(n_classes)


def z_scores_of_leads(noisy: np.ndarray, counts: np.ndarray, noise_std: float) -> np.ndarray:
    """Returns `leads` over their standard deviations under a head of no use."""
    m, n = np.array(list(combinations(counts, 2)), float).T
    variances = m * n * (m + n + 1) / 3 / np.maximum(m**2 + n**2, 1)
    return noisy / np.sqrt(variances * _scale_of_leads(len(counts)) ** 2 + noise_std**2)


def lacks_the_pattern(at_site: Moments, elsewhere: Moments) -> bool:
    """Says whether a site's features are unrelated to the other sites', in both mean and spread.

    Each encoder makes some features large, and some varied, on any tissue. Features that were
    standardised have no such pattern.
    """

    def correlation(one: np.ndarray, other: np.ndarray) -> float:
        return abs(np.cov(one, other, ddof=0)[0, 1]) / max(one.std() * other.std(), 1e-12)

    (mean, deviation), (known, known_deviation) = at_site, elsewhere
    has_pattern = known.std() > _FAINTEST_PATTERN * np.median(known_deviation)
    both = correlation(mean, known) + correlation(np.log(deviation), np.log(known_deviation))
    return bool(has_pattern and both / 2 < _LEAST_CORRELATION)


def verdict_of(z_scores: np.ndarray, n_sites: int) -> Verdict:
    """Judges a site by a z-score for each pair of classes, with Bonferroni's correction."""
    if not len(z_scores):
        return "unclear"
    if z_scores.min() < ndtri(_FALSE_ALARMS / (n_sites * len(z_scores))):
        return "reversed"
    return "agrees" if z_scores.min() > ndtri(1 - _FALSE_ALARMS) else "unclear"


def alarms_of(verdicts: Mapping[str, Verdict]) -> list[str]:
    """Returns an alarm for each kind of disagreement that some site has."""
    texts: dict[Verdict, str] = {
        "foreign": "The features of {} are so unlike the other sites' that they may be of another "
        "encoder. Check that all were made alike.",
        "reversed": "The labels of {} run against the other sites': a model of the others ranks "
        "the classes there the wrong way round. Check that they are not swapped, before you trust "
        "any score.",
    }
    named = {
        kind: [site for site, verdict in verdicts.items() if verdict == kind] for kind in texts
    }
    one_fault = " One large site's fault can make the others seem wrong too."
    return [
        texts[kind].format(some_of(sites)) + one_fault * (len(sites) > 1)
        for kind, sites in named.items()
        if sites
    ]


def _scale_of_leads(n_classes: int) -> float:
    """A patient is in `n_classes - 1` pairs, and moves each by t(2 − t²) at most, for a t ≤ 1."""
    return (27 / 32 / (n_classes - 1)) ** 0.5

"""Judges whether a site's data agrees with the other sites', and words the alarms.

The site scores its own training images with a head that it had no part in. If that head ranks two
of its classes clearly the wrong way round, then its labels mean the opposite of the others'.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Literal, get_args

import numpy as np
from scipy.special import ndtri

from oncofed.base.wording import some_of
from oncofed.metrics.scores import auc

# reversed: its labels are. foreign: its features seem to be another encoder's.
Verdict = Literal["unclear", "agrees", "reversed", "foreign"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
_FALSE_ALARMS = 0.05  # the chance of one in a federation whose heads are of no use at all
_REVERSED_AUC = 0.4  # a large site may be a little below chance for many other reasons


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


def votes(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Counts right calls less wrong ones, between each pair of classes, for noise to be added.

    A patient whose weights add up to 1 moves the result by at most 1.
    counts: the site's noisy ones, by which the commoner class of a pair is weighted down.
    """
    sums = []
    for one, other in combinations(range(len(counts)), 2):
        calls = np.sign(np.nan_to_num(logits[:, other] - logits[:, one]))
        factors = np.zeros(len(counts))
        factors[[one, other]] = _balancing(counts[[one, other]]) * [-1, 1]
        sums.append((weights * factors[labels]) @ calls)
    return np.array(sums) / (len(counts) - 1) ** 0.5


def z_scores_of_votes(noisy: np.ndarray, counts: np.ndarray, noise_std: float) -> np.ndarray:
    """Returns each pair's `votes` over their standard deviation under a head of no use."""
    pairs = [counts[list(pair)] for pair in combinations(range(len(counts)), 2)]
    variances = np.array([pair @ _balancing(pair) ** 2 for pair in pairs]) / (len(counts) - 1)
    return noisy / np.sqrt(variances + noise_std**2)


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
    return [texts[kind].format(some_of(sites)) for kind, sites in named.items() if sites]


def _balancing(counts: np.ndarray) -> np.ndarray:
    return counts.min() / np.maximum(counts, 1)

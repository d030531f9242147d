"""Tests each outcome's AUC against chance, with the false discovery rate controlled."""

from collections.abc import Mapping

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import false_discovery_control

from oncofed.runs.results.model import OfOneModel
from oncofed.runs.results.outcomes import Significance


def significance_of(outcomes: Mapping[str, OfOneModel]) -> dict[str, Significance]:
    """Applies the procedure of Benjamini and Hochberg (1995). An unscored outcome has p = 1."""
    ps = list(map(p_against_chance, outcomes.values()))
    triples = zip(outcomes, ps, false_discovery_control(ps).tolist(), strict=True)
    return {column: Significance(p=p, q=q) for column, p, q in triples}


def p_against_chance(results: OfOneModel) -> float:
    """Returns twice the chance of so high an AUC, if the images told nothing of the outcome."""
    auc = results.headline
    if auc.value is None or (results.has_noisy_scores and not auc.interval):
        return 1.0
    error = _error_by_chance(results)
    if auc.interval:  # which allows for any noise
        error = max(error, (auc.value - auc.interval[0]) / ndtri(0.975))
    # Over folds, two patients who happen to be alike each raise the other's score. So each such
    # pair counts twice, and the variance is up to twice that of a test on new patients.
    error *= 2**0.5 if results.is_cross_validated else 1
    return float(min(1, 2 * ndtr((0.5 - auc.value) / error)))


def _error_by_chance(results: OfOneModel) -> float:
    """Returns Mann and Whitney's standard error, as if a patient's images were all alike.

    For named classes it is the rarest one's against the rest, which bounds that of their mean.
    """
    test, sizes = results.test, np.array([results.test.sizes], float)
    if results.leads_within_sites and not results.has_noisy_scores:
        sizes = np.array([site.counts["test"].by_label for site in results.sites.values()], float)
    sizes *= test.groups / test.images if test.groups and test.images else 1
    patients = sizes.sum(axis=1, keepdims=True)
    pairs = (sizes * (patients - sizes))[:, sizes.sum(axis=0) > 0]
    variances = (pairs * (patients + 1)).sum(axis=0) / 12 / pairs.sum(axis=0).clip(1e-9) ** 2
    return float(variances.max(initial=1e-12) ** 0.5)

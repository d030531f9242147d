"""Shares whole groups out among bins so that each class nears its wanted shares."""

import numpy as np


def apportion(
    groups: np.ndarray,
    shares: np.ndarray,
    allowed: np.ndarray | None = None,
    remainders: np.ndarray | None = None,
) -> np.ndarray:
    """Returns each group's bin, by the Sainte-Laguë rule, which favours neither large nor small.

    groups: (groups, classes) counts, in random order. shares: (bins, classes).
    allowed: (groups, bins), with at least one bin open to each group.
    remainders: (bins, classes), by how many images each bin is already over its share.
    """
    totals = np.maximum(groups.sum(axis=0), 1)
    if allowed is None:
        allowed = np.ones((len(groups), len(shares)), bool)
    # The cost is the growth of a bin's chi-squared misfit. Classes count equally, however rare.
    scarcity = 1 / (np.maximum(shares, 1e-12) * totals**2)
    # Groups with no choice go first, then any so large that the rest must fit around them.
    bulk = (groups / totals).max(axis=1)
    order = np.lexsort((-np.where(bulk > 0.1, bulk, 0), allowed.sum(axis=1) > 1))
    filled = np.zeros(shares.shape) if remainders is None else remainders.copy()
    bins = np.zeros(len(groups), int)
    for index in order:
        group = groups[index]
        cost = (group * (2 * filled + group) * scarcity).sum(axis=1)
        bins[index] = np.where(allowed[index], cost, np.inf).argmin()
        filled[bins[index]] += group
    return bins


def with_none_empty(bins: np.ndarray, count: int) -> np.ndarray:
    """Gives each of so many bins that is empty the last member of the fullest."""
    bins = bins.copy()
    for empty in np.setdiff1d(np.arange(count), bins):
        bins[np.flatnonzero(bins == np.bincount(bins).argmax())[-1]] = empty
    return bins

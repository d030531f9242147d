"""Weights that balance the classes, within each site where that is possible."""

from dataclasses import dataclass, replace

import numpy as np

_MIN_WITHIN_SITE_SHARE = 0.1  # share of the evidence that must lie within sites


@dataclass(frozen=True)
class Balance:
    """Weights for images, which add up to 1 over the federation, and half to each class.

    If both classes weigh the same within every site, a site's appearance says nothing of the label.
    A site then counts by n₀·n₁/(n₀+n₁), the precision of its difference between classes, which
    is zero with one class. Where that leaves almost nothing, classes balance across sites.
    """

    within_sites: bool
    evidence: float  # the sum of n₀·n₁/(n₀+n₁) over sites
    totals: tuple[int, ...]  # images of each class, over sites

    @classmethod
    def of(cls, counts: np.ndarray) -> "Balance":
        """Returns the balance of a federation with these (sites, classes) counts."""
        evidence, totals = _evidence(counts).sum(), counts.sum(axis=0)
        within_sites = evidence > _MIN_WITHIN_SITE_SHARE * _evidence(totals)
        return cls(bool(within_sites), float(evidence), tuple(totals.tolist()))

    def among(self, counts: np.ndarray) -> "Balance":
        """Returns the balance of only some of the sites, by the same rule."""
        return replace(Balance.of(counts), within_sites=self.within_sites)

    @property
    def images(self) -> int:
        """The number of images at all sites."""
        return sum(self.totals)

    def weights(self, counts: np.ndarray) -> np.ndarray:
        """Returns the weight of one image of each class, at a site with these counts."""
        if self.within_sites:
            return _evidence(counts) / self.evidence / 2 / np.maximum(counts, 1)
        return 0.5 / np.maximum(self.totals, 1)


def relative_weights(counts: np.ndarray, within_sites: bool) -> np.ndarray:
    """Returns `Balance.weights` without each class's constant, which reveals others' counts."""
    if not within_sites:
        return np.ones(counts.shape)
    return _evidence(counts)[..., None] / np.maximum(counts, 1)


def _evidence(counts: np.ndarray) -> np.ndarray:
    """Returns the number of pairs of images that differ in class, divided by that of images."""
    images = counts.sum(axis=-1)
    return (images**2 - (counts**2).sum(axis=-1)) / 2 / np.maximum(images, 1)

"""A class-balanced ridge head, solved from sums alone, as in Fed3R (Fanì et al., 2024)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from oncofed.base.errors import OncofedError
from oncofed.base.tensors import Tensors

# In order of preference: the first serves unless validation clearly favours another.
STRENGTHS = (1e-3, 3e-3, 3e-4, 1e-2, 1e-4, 3e-2, 1e-1)
_SIGNS = torch.tensor([-1.0, 1.0], dtype=torch.float64)
_LEAST_COMPARABLE = 0.1  # share of the evidence that must lie within sites
_FLOOR = 0.05  # of the mean deviation, added to each so that dead features stay small
_COVARIATE_PENALTY = 10  # times the strength, on a standardised number or a category
_LARGEST_SCALE = 6.0  # of logits: beyond it, fine-tuning would start with no gradient left


def moments(batches: Iterable[tuple[np.ndarray, Tensor]], width: int, named: int = 0) -> Tensors:
    """A site's count, sum and second moment of each class, from batches of (labels, features).

    named: how many classes, if they are named. Those share one second moment.
    """
    counts = torch.zeros(named or 2, dtype=torch.float64)
    sums = counts.new_zeros(len(counts), width)
    squares = counts.new_zeros(1 if named else 2, width, width)
    for labels, features in batches:
        for label in range(len(counts)):
            rows = features[torch.from_numpy(labels == label)]
            counts[label] += len(rows)
            sums[label] += rows.sum(dim=0)
            squares[0 if named else label].addmm_(rows.T, rows)
    return Tensors({"counts": counts, "sums": sums, "squares": squares})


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
        """The balance of a federation with these (sites, classes) counts."""
        evidence, totals = _evidence(counts).sum(), counts.sum(axis=0)
        within_sites = evidence > _LEAST_COMPARABLE * _evidence(totals)
        return cls(bool(within_sites), float(evidence), tuple(totals.tolist()))

    def weights(self, counts: np.ndarray) -> np.ndarray:
        """The weight of one image of each class, at a site with these counts."""
        if self.within_sites:
            return _evidence(counts) / self.evidence / 2 / np.maximum(counts, 1)
        return 0.5 / np.maximum(self.totals, 1)


def relative_weights(counts: np.ndarray, within_sites: bool) -> np.ndarray:
    """`Balance.weights` up to a factor for each class, which would tell of other sites' counts."""
    if not within_sites:
        return np.ones(counts.shape)
    return _evidence(counts)[..., None] / np.maximum(counts, 1)


def _evidence(counts: np.ndarray) -> np.ndarray:
    """The pairs of images that differ in class, over the images."""
    images = counts.sum(axis=-1)
    return (images**2 - (counts**2).sum(axis=-1)) / 2 / np.maximum(images, 1)


@dataclass(frozen=True)
class Heads:
    """One linear head a strength: logit = weights · features + bias."""

    weights: Tensor  # (strengths, features), or (strengths, classes, features) for named ones
    biases: Tensor

    def logits(self, features: Tensor) -> Tensor:
        """(heads, images), or (heads, images, classes)."""
        return (self.weights @ features.T + self.biases[..., None]).movedim(-1, 1)


def deviations_in(covariance: Tensor, covariates: int) -> Tensor:
    """What each input is divided by, so that one penalty suits all. covariates: the last ones."""
    if not covariance.isfinite().all():
        raise OncofedError("The backbone's features are not finite. Choose other --weights.")
    deviation = covariance.diagonal().clamp(min=0).sqrt()
    deviation += _FLOOR * deviation.mean() + 1e-12
    if covariates:  # which the penalty that suits hundreds of features would all but erase
        deviation[-covariates:] = (_COVARIATE_PENALTY / len(deviation)) ** 0.5
    return deviation


def weighted_square(site: Tensors, per_image: np.ndarray, all_images: int) -> Tensor:
    """A site's term of the federation's second moment, from its `moments`."""
    if per_image.any() or not site["counts"].any():
        return torch.einsum("c,cij->ij", torch.tensor(per_image), site["squares"])
    total = site["sums"].sum(dim=0)  # one class shows only how images vary: it adds that
    return (site["squares"].sum(dim=0) - total.outer(total) / site["counts"].sum()) / all_images


class Ridge:
    """Weighted ridge regression of ±1 on standardised features."""

    @classmethod
    def of_sites(
        cls, sites: Iterable[tuple[Tensors, np.ndarray]], all_images: int, covariates: int = 0
    ) -> "Ridge":
        """sites: each one's `moments` and `Balance.weights`."""
        square, counts, means, weights = torch.zeros(()), [], [], []
        for site, per_image in sites:
            counts.append(site["counts"])
            means.append(site["sums"] / site["counts"].clamp(min=1)[:, None])
            weights.append(torch.tensor(per_image))
            square = square + weighted_square(site, per_image, all_images)
        return cls(
            square, torch.stack(means), torch.stack(counts), torch.stack(weights), covariates
        )

    def __init__(
        self, square: Tensor, means: Tensor, counts: Tensor, per_image: Tensor, covariates: int
    ) -> None:
        """means: (sites, classes, inputs). counts, per_image: (sites, classes).

        covariates: how many last inputs.
        """
        self._per_image, self._shares = per_image, per_image * counts
        self._mean = torch.einsum("sc,scf->f", self._shares, means)
        covariance = square - self._mean.outer(self._mean)
        self.deviation = deviations_in(covariance, covariates)
        variances, self._axes = torch.linalg.eigh(covariance / self.deviation.outer(self.deviation))
        self._variances = variances.clamp(min=0)
        self._means = (means - self._mean) / self.deviation @ self._axes

    def heads(self, strengths: Iterable[float]) -> Heads:
        """The penalty is strength × the number of features."""
        weights, biases = [], []
        for strength in strengths:
            targets = self.targets(strength)
            fit = self._fit(targets, strength)
            # This is linear discriminant analysis, whose log odds are 2/(1 − R²) times the fit.
            explained = float((self._shares * _SIGNS * (self._means @ fit)).sum())
            scale = 2 / max(1 - explained, 2 / _LARGEST_SCALE)
            weights.append(scale * self._axes @ fit / self.deviation)
            biases.append(scale * (self._shares * targets).sum() - weights[-1] @ self._mean)
        return Heads(torch.stack(weights), torch.stack(biases))

    def targets(self, strength: float) -> Tensor:
        """(sites, classes): ±1, shifted so that *new* images lie evenly about zero at each site.

        The few images of a rare class weigh much, and are fitted better than new ones will be. New
        images then lean towards the site's common class, and its cancer rate is learnt after all.
        Left out, an image of weight w has its residual grow by the factor 1 + w·q, where q makes
        the leverages w·q/(1 + w·q) add up to the fit's degrees of freedom.
        """
        penalty = strength * len(self._variances)
        freedom = float((self._variances / (self._variances + penalty)).sum())

        def excess(q: float) -> float:
            return float((self._shares * q / (1 + self._per_image * q)).sum()) - freedom

        most = 1 / strength  # the mean squared length of a standardised image, over the penalty
        q = most if excess(most) <= 0 else brentq(excess, 0, most)
        fitted = self._means @ self._fit(_SIGNS, strength)
        residual = (1 - (fitted[:, 1] - fitted[:, 0]) / 2).clamp(min=0)
        lean = residual * q * (self._per_image[:, 1] - self._per_image[:, 0]) / 2
        return _SIGNS + (lean * (self._shares > 0).all(dim=1))[:, None]

    def _fit(self, targets: Tensor, strength: float) -> Tensor:
        cross = torch.einsum("sc,scf->f", self._shares * targets, self._means)
        return cross / (self._variances + strength * len(self._variances))

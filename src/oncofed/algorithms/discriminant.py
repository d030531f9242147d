"""The closed-form head for named classes: linear discriminant analysis, from sums alone.

An example is taken to be its class's mean, plus its site's offset, plus noise. The classes' means
are the generalised least squares estimate with random offsets. So no large site's look is taken
for its commonest class, and yet two classes that no site has together can still be told apart.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from oncofed.algorithms.ridge import Heads, deviations_in
from oncofed.base.tensors import Tensors

# In order of preference, for so few features. The penalty grows with them, faster than suits.
STRENGTHS_OF_FEW, FEW = (3e-3, 1e-3, 1e-2, 3e-4, 3e-2, 1e-4, 1e-1), 256
_OF_SITES = 0.03  # the variance of a site's offset, over that of the noise
_LARGEST_GAP = 12.0  # between two classes' mean log odds: beyond it, no gradient would be left
_NEVER = -20.0  # the logit of a class that no site has


def less_offset(counts: Tensor, sums: Tensor) -> Tensor:
    """One site's sums of each class, less what its own offset is expected to add to them."""
    return sums - _OF_SITES / (1 + _OF_SITES * counts.sum()) * counts.outer(sums.sum(dim=0))


def class_means(counts: Tensor, total: Tensor) -> Tensor:
    """counts: (sites, classes). total: of the sites' `less_offset`."""
    precision = sum(less_offset(own, own.diag()) for own in counts)
    return torch.linalg.solve(precision + (counts.sum(dim=0) == 0).double().diag(), total)


def scatter_about(means: Tensor, moments: Tensors) -> Tensor:
    """About the classes' means, and so with the sites' offsets, which the head learns to ignore."""
    square, sums, counts = moments["squares"][0], moments["sums"], moments["counts"]
    return square - sums.T @ means - means.T @ sums + means.T @ (counts[:, None] * means)


class Discriminant:
    @classmethod
    def of_sites(cls, sites: Iterable[Tensors], covariates: int = 0) -> "Discriminant":
        """sites: each one's `moments`."""
        total, counts = Tensors(), []
        for site in sites:
            own = site | {"weighted": less_offset(site["counts"], site["sums"])}
            total = total + own if total else own
            counts.append(site["counts"])
        means = class_means(torch.stack(counts), total["weighted"])
        return cls(total["counts"], means, scatter_about(means, total), covariates)

    def __init__(self, counts: Tensor, means: Tensor, scatter: Tensor, covariates: int) -> None:
        """counts, means: of each class. covariates: how many last inputs."""
        self._is_known = counts > 0
        covariance = scatter / counts.sum().clamp(min=1)
        self._centre = means.sum(dim=0) / self._is_known.sum().clamp(min=1)
        gaps = (means - self._centre) * self._is_known[:, None]
        self._deviation = deviations_in(covariance + gaps.T @ gaps / len(gaps), covariates)
        variances, self._axes = torch.linalg.eigh(
            covariance / self._deviation.outer(self._deviation)
        )
        self._variances, self._means = variances.clamp(min=0), gaps / self._deviation @ self._axes

    def heads(self, strengths: Iterable[float]) -> Heads:
        """Their logits take the classes to be equally common. The penalty is as `Ridge`'s."""
        weights, biases = [], []
        for strength in strengths:
            fit = self._means / (self._variances + strength * len(self._variances))
            products = (fit @ self._means.T)[self._is_known][:, self._is_known]
            # Mahalanobis's distances between the classes, squared.
            gaps = products.diag() + products.diag()[:, None] - 2 * products
            usual = float(gaps.sum()) / max(len(gaps) * (len(gaps) - 1), 1)
            fit = fit / max(1, usual / _LARGEST_GAP)
            weights.append(fit @ self._axes.T / self._deviation)
            bias = -(fit * self._means).sum(dim=1) / 2 - weights[-1] @ self._centre
            biases.append(bias.masked_fill(~self._is_known, _NEVER))
        return Heads(torch.stack(weights), torch.stack(biases))

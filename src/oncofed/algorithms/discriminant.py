"""The closed-form head for named classes: linear discriminant analysis, from sums alone.

An example is taken to be its class's mean, plus its site's offset, plus noise. The classes' means
are the generalised least squares estimate with random offsets. So no large site's look is taken
for its commonest class, and yet two classes that no site has together can still be told apart.
"""

from collections.abc import Iterable

import torch

from oncofed.algorithms.ridge import Heads, deviations_in
from oncofed.base.tensors import Tensors

# In order of preference. The penalty grows with the number of features, and faster than suits.
STRENGTHS = (1e-3, 3e-3, 3e-4, 1e-2, 1e-4, 3e-2, 1e-1)
STRENGTHS_OF_FEW, FEW = (3e-3, 1e-3, 1e-2, 3e-4, 3e-2, 1e-4, 1e-1), 256
_OF_SITES = 0.03  # the variance of a site's offset, over that of the noise
_LARGEST_GAP = 12.0  # between two classes' mean log odds: beyond it, no gradient would be left
_NEVER = -20.0  # the logit of a class that no site has


class Discriminant:
    def __init__(self, sites: Iterable[Tensors], covariates: int = 0) -> None:
        """sites: each one's `moments`. covariates: how many last inputs."""
        square = precision = weighted = counts = sums = torch.zeros((), dtype=torch.float64)
        for site in sites:
            own, total = site["counts"], site["sums"]
            shrunk = _OF_SITES / (1 + _OF_SITES * own.sum())
            precision = precision + own.diag() - shrunk * own.outer(own)
            weighted = weighted + total - shrunk * own.outer(total.sum(dim=0))
            square, counts, sums = square + site["squares"][0], counts + own, sums + total
        self._is_known = counts > 0
        means = torch.linalg.solve(precision + (~self._is_known).double().diag(), weighted)
        # About the classes' means, and so with the sites' offsets, which the head learns to ignore.
        scatter = square - sums.T @ means - means.T @ sums + means.T @ (counts[:, None] * means)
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

"""The closed-form head for named classes: linear discriminant analysis, from sums alone.

An example is taken to be its class's mean, plus its site's offset, plus noise. The classes' means
are the generalised least squares estimate with random offsets. So a large site's scanner is not
mistaken for its commonest class, yet two classes that no site has together can still be told apart.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from oncofed.algorithms.heads.contract import RIDGE_PENALTIES, Heads, HeadSolver, deviations_in
from oncofed.algorithms.heads.triangles import mirrored, triangle_of
from oncofed.base.tensors import Tensors
from oncofed.metrics.balance import Balance

# A penalty is multiplied by the number of features, so few features prefer a larger one.
_PENALTIES_OF_FEW, _FEW = (3e-3, 1e-3, 1e-2, 3e-4, 3e-2, 1e-4, 1e-1), 256
_SITE_VARIANCE = 0.03  # the variance of a site's offset, over that of the noise
_LARGEST_GAP = 12.0  # between two classes' mean log odds: beyond it, no gradient would be left
_ABSENT_LOGIT = -20.0  # the logit of a class that no site has


class DiscriminantSolver(HeadSolver):
    """Solves the head of named classes, which has a logit for each."""

    n_second_moments = 1

    def ridge_penalties(self, features_per_tile: int) -> Sequence[float]:
        return _PENALTIES_OF_FEW if 0 < features_per_tile <= _FEW else RIDGE_PENALTIES

    def fit_condensed(
        self, sites: Iterable[tuple[Tensors, np.ndarray]], balance: Balance
    ) -> "Discriminant":
        return Discriminant.of_sites((moments for moments, _ in sites), self)

    def class_term(self, counts: Tensor, sums: Tensor, balance: Balance) -> Tensor:
        return subtract_site_offset(counts, sums)

    def class_means(self, counts: np.ndarray, total: Tensor, balance: Balance) -> Tensor:
        by_site = torch.tensor(counts).double()
        return self.constrained(class_means(by_site, total), by_site.sum(dim=0))

    def square_term(self, moments: Tensors, means: Tensor, balance: Balance) -> Tensor:
        return triangle_of(scatter_about(means, moments))

    def fit_totals(
        self, counts: np.ndarray, means: Tensor, total: Tensor, balance: Balance
    ) -> "Discriminant":
        of_classes = torch.tensor(counts.sum(axis=0)).double()
        return Discriminant(of_classes, means, mirrored(total), self.n_covariates)

    def personal_candidates(
        self, moments: Tensors, ridge_penalties: Sequence[float], weight: Tensor, bias: Tensor
    ) -> Heads:
        """Returns a site's own heads, which only tell apart the classes that it has.

        Those classes together, and each of the others, keep the shared head's logit.
        """
        alone = Discriminant.of_sites([moments], self).heads(ridge_penalties)
        present = moments["counts"] > 0

        def joined(local: Tensor, shared: Tensor) -> Tensor:
            heads = shared.expand(len(local) + 1, *shared.shape).clone()
            among = local[:, present] - local[:, present].mean(dim=1, keepdim=True)
            heads[:-1, present] = among + heads[-1, present].mean(dim=0)
            return heads

        return Heads(joined(alone.weights, weight), joined(alone.biases, bias))


class TrendSolver(DiscriminantSolver):
    """Solves the head of ordered classes, whose means it takes to lie evenly along one line.

    Every step then has the same log odds ratio: the adjacent-category model (Agresti, 2010). A rare
    class borrows its direction from all the others.
    """

    def ridge_penalties(self, features_per_tile: int) -> Sequence[float]:
        """Prefers the next firmer penalty, since neighbouring grades differ only faintly."""
        usual, *others = super().ridge_penalties(features_per_tile)
        firmer = min(penalty for penalty in others if penalty > usual)
        return list(dict.fromkeys([firmer, usual, *others]))

    def constrained(self, means: Tensor, counts: Tensor) -> Tensor:
        shares = counts / counts.sum().clamp(min=1e-9)
        steps = torch.arange(len(counts), dtype=means.dtype)
        steps = steps - shares @ steps
        slope = (shares * steps) @ means / (shares @ steps**2).clamp(min=1e-9)
        return shares @ means + steps.outer(slope)


def subtract_site_offset(counts: Tensor, sums: Tensor) -> Tensor:
    """Returns one site's sums of each class, less what its offset is expected to add to them."""
    return sums - _SITE_VARIANCE / (1 + _SITE_VARIANCE * counts.sum()) * counts.outer(
        sums.sum(dim=0)
    )


def class_means(counts: Tensor, total: Tensor) -> Tensor:
    """Solves for the class means. counts: (sites, classes). total: of `subtract_site_offset`."""
    precision = sum(subtract_site_offset(site, site.diag()) for site in counts)
    return torch.linalg.solve(precision + (counts.sum(dim=0) == 0).double().diag(), total)


def scatter_about(means: Tensor, moments: Tensors) -> Tensor:
    """Returns the scatter matrix about the classes' means.

    It so includes the sites' offsets, which the head learns to ignore.
    """
    square, sums, counts = moments["squares"][0], moments["sums"], moments["counts"]
    return square - sums.T @ means - means.T @ sums + means.T @ (counts[:, None] * means)


class Discriminant:
    """Linear discriminant analysis on standardised features, with a ridge penalty."""

    @classmethod
    def of_sites(cls, sites: Iterable[Tensors], solver: DiscriminantSolver) -> "Discriminant":
        """Fits the discriminant to each site's `moments`."""
        total, counts = Tensors(), []
        for site in sites:
            term = site | {"weighted": subtract_site_offset(site["counts"], site["sums"])}
            total = total + term if total else term
            counts.append(site["counts"])
        means = class_means(torch.stack(counts), total["weighted"])
        means = solver.constrained(means, total["counts"])
        return cls(total["counts"], means, scatter_about(means, total), solver.n_covariates)

    def __init__(self, counts: Tensor, means: Tensor, scatter: Tensor, covariates: int) -> None:
        """counts, means: of each class. covariates: how many of the last inputs are covariates."""
        self._is_known = counts > 0
        covariance = scatter / counts.sum().clamp(min=1)
        self._centre = means.sum(dim=0) / self._is_known.sum().clamp(min=1)
        gaps = (means - self._centre) * self._is_known[:, None]
        self._deviation = deviations_in(covariance + gaps.T @ gaps / len(gaps), covariates)
        variances, self._axes = torch.linalg.eigh(
            covariance / self._deviation.outer(self._deviation)
        )
        self._variances, self._means = variances.clamp(min=0), gaps / self._deviation @ self._axes

    def in_order(self, ridge_penalties: Sequence[float]) -> Sequence[float]:
        return ridge_penalties

    def heads(self, ridge_penalties: Iterable[float]) -> Heads:
        """Returns a head for each penalty, as `Ridge` scales it, for equally common classes."""
        weights, biases = [], []
        for ridge_penalty in ridge_penalties:
            fit = self._means / (self._variances + ridge_penalty * len(self._variances))
            products = (fit @ self._means.T)[self._is_known][:, self._is_known]
            # Mahalanobis's distances between the classes, squared.
            gaps = products.diag() + products.diag()[:, None] - 2 * products
            mean_gap = float(gaps.sum()) / max(len(gaps) * (len(gaps) - 1), 1)
            fit = fit / max(1, mean_gap / _LARGEST_GAP)
            weights.append(fit @ self._axes.T / self._deviation)
            bias = -(fit * self._means).sum(dim=1) / 2 - weights[-1] @ self._centre
            biases.append(bias.masked_fill(~self._is_known, _ABSENT_LOGIT))
        return Heads(torch.stack(weights), torch.stack(biases))

"""A class-balanced ridge head, solved from sums alone, as in Fed3R (Fanì et al., 2024)."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from oncofed.algorithms.heads.contract import Heads, HeadSolver, deviations_in
from oncofed.algorithms.heads.triangles import mirrored, triangle_of
from oncofed.base.tensors import Tensors
from oncofed.metrics.balance import Balance

_SIGNS = torch.tensor([-1.0, 1.0], dtype=torch.float64)
_LARGEST_SCALE = 6.0  # of logits: beyond it, fine-tuning would start with no gradient left


class RidgeSolver(HeadSolver):
    """Solves the head of a yes-or-no outcome, which has one logit.

    From totals, it takes each site's classes to lie where the federation's do. That changes only
    its small correction for rare classes. Terms of totals are scaled by the number of all images,
    to keep their precision in fixed point.
    """

    n_second_moments = 2

    def condensed(self, moments: Tensors, balance: Balance) -> Tensors:
        per_image = balance.weights(moments["counts"].numpy())
        return moments | {"squares": weighted_square(moments, per_image, balance.images)[None]}

    def fit_condensed(
        self, sites: Iterable[tuple[Tensors, np.ndarray]], balance: Balance
    ) -> "Ridge":
        square, counts, means, weights = torch.zeros(()), [], [], []
        for site, of_classes in sites:
            counts.append(site["counts"])
            means.append(site["sums"] / site["counts"].clamp(min=1)[:, None])
            weights.append(torch.tensor(balance.weights(of_classes)))
            square = square + site["squares"][0]
        by_site = torch.stack(means), torch.stack(counts), torch.stack(weights)
        return Ridge(square, *by_site, self.n_covariates)

    def class_term(self, counts: Tensor, sums: Tensor, balance: Balance) -> Tensor:
        return balance.images * torch.tensor(balance.weights(counts.numpy()))[:, None] * sums

    def class_means(self, counts: np.ndarray, total: Tensor, balance: Balance) -> Tensor:
        return 2 * total / balance.images  # each class weighs a half

    def square_term(self, moments: Tensors, means: Tensor, balance: Balance) -> Tensor:
        per_image = balance.weights(moments["counts"].numpy())
        return balance.images * triangle_of(weighted_square(moments, per_image, balance.images))

    def fit_totals(
        self, counts: np.ndarray, means: Tensor, total: Tensor, balance: Balance
    ) -> "Ridge":
        per_image = torch.tensor(np.array([balance.weights(at_site) for at_site in counts]))
        at_sites = means.expand(len(counts), -1, -1)
        square = mirrored(total) / balance.images
        return Ridge(square, at_sites, torch.tensor(counts), per_image, self.n_covariates)

    def rescaling(self, balance: Balance, rest: Balance) -> float | None:
        """Finds none where classes balance across sites, since each would need its own."""
        if not (balance.within_sites and rest.evidence):
            return None
        return balance.evidence / rest.evidence * rest.images / balance.images

    def personal_candidates(
        self, moments: Tensors, ridge_penalties: Sequence[float], weight: Tensor, bias: Tensor
    ) -> Heads:
        """Returns the site's own heads, and the shared one centred between its two classes."""
        counts = moments["counts"].long().numpy()
        alone = self.fit([(moments, counts)], Balance.of(counts[None])).heads(ridge_penalties)
        midpoint = (moments["sums"] / moments["counts"][:, None]).mean(dim=0)
        shared = self.from_class_rows(weight)[None]
        return Heads(
            torch.cat([alone.weights, shared]), torch.cat([alone.biases, -shared @ midpoint])
        )

    def from_class_rows(self, rows: Tensor) -> Tensor:
        return rows[1] - rows[0]


def weighted_square(site: Tensors, per_image: np.ndarray, all_images: int) -> Tensor:
    """Returns a site's term of the federation's second moment, from its `moments`."""
    if per_image.any() or not site["counts"].any():
        return torch.einsum("c,cij->ij", torch.tensor(per_image), site["squares"])
    total = site["sums"].sum(dim=0)  # one class shows only how images vary: it adds that
    return (site["squares"].sum(dim=0) - total.outer(total) / site["counts"].sum()) / all_images


class Ridge:
    """Weighted ridge regression of ±1 on standardised features."""

    def __init__(
        self, square: Tensor, means: Tensor, counts: Tensor, per_image: Tensor, covariates: int
    ) -> None:
        """means: (sites, classes, inputs). counts, per_image: (sites, classes).

        covariates: how many of the last inputs are covariates.
        """
        self._per_image, self._shares = per_image, per_image * counts
        self._mean = torch.einsum("sc,scf->f", self._shares, means)
        covariance = square - self._mean.outer(self._mean)
        self.deviation = deviations_in(covariance, covariates)
        variances, self._axes = torch.linalg.eigh(covariance / self.deviation.outer(self.deviation))
        self._variances = variances.clamp(min=0)
        self._means = (means - self._mean) / self.deviation @ self._axes

    def heads(self, ridge_penalties: Iterable[float]) -> Heads:
        """Returns a head for each ridge penalty, which is multiplied by the number of features."""
        weights, biases = [], []
        for ridge_penalty in ridge_penalties:
            targets = self.targets(ridge_penalty)
            fit = self._fit(targets, ridge_penalty)
            # This is linear discriminant analysis, whose log odds are 2/(1 − R²) times the fit.
            explained = float((self._shares * _SIGNS * (self._means @ fit)).sum())
            scale = 2 / max(1 - explained, 2 / _LARGEST_SCALE)
            weights.append(scale * self._axes @ fit / self.deviation)
            biases.append(scale * (self._shares * targets).sum() - weights[-1] @ self._mean)
        return Heads(torch.stack(weights), torch.stack(biases))

    def in_order(self, ridge_penalties: Sequence[float]) -> Sequence[float]:
        """Sorts by the marginal likelihood (MacKay, 1992), so a faint outcome gets a firm penalty.

        Weighted images count as the equal ones that would be as precise (Kish, 1965).
        """
        images = 1 / (self._shares * self._per_image).sum().clamp(min=1e-12)
        cross = torch.einsum("sc,scf->f", self._shares * _SIGNS, self._means)

        def surprise(ridge_penalty: float) -> float:
            unexplained = (1 - cross @ self._fit(_SIGNS, ridge_penalty)).clamp(min=1e-12)
            volume = (self._variances / (ridge_penalty * len(self._variances))).log1p().sum()
            return float(images * unexplained.log() + volume)

        return sorted(ridge_penalties, key=surprise)

    def targets(self, ridge_penalty: float) -> Tensor:
        """Returns ±1 as (sites, classes), shifted so that each site's *new* images centre on zero.

        The few images of a rare class weigh much, and are fitted better than new ones will be. New
        images then lean towards the site's common class, and its cancer rate is learnt after all.
        Left out, an image of weight w has its residual grow by the factor 1 + w·q, where q makes
        the leverages w·q/(1 + w·q) add up to the fit's degrees of freedom.
        """
        penalty = ridge_penalty * len(self._variances)
        freedom = float((self._variances / (self._variances + penalty)).sum())

        def excess(q: float) -> float:
            return float((self._shares * q / (1 + self._per_image * q)).sum()) - freedom

        # The bound is the mean squared length of a standardised image, over the penalty.
        most = 1 / ridge_penalty
        q = most if excess(most) <= 0 else brentq(excess, 0, most)
        fitted = self._means @ self._fit(_SIGNS, ridge_penalty)
        residual = (1 - (fitted[:, 1] - fitted[:, 0]) / 2).clamp(min=0)
        lean = residual * q * (self._per_image[:, 1] - self._per_image[:, 0]) / 2
        return _SIGNS + (lean * (self._shares > 0).all(dim=1))[:, None]

    def _fit(self, targets: Tensor, ridge_penalty: float) -> Tensor:
        cross = torch.einsum("sc,scf->f", self._shares * targets, self._means)
        return cross / (self._variances + ridge_penalty * len(self._variances))

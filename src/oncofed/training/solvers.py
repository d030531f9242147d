"""Which closed-form head suits a task: ridge for cancer, or the discriminant for named classes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oncofed.algorithms import discriminant, ridge
from oncofed.algorithms.discriminant import Discriminant, class_means, less_offset, scatter_about
from oncofed.algorithms.ridge import Balance, Ridge, weighted_square
from oncofed.algorithms.triangles import mirrored, triangle_of
from oncofed.base.tensors import Tensors
from oncofed.data.signature import Signature


def solver_for(
    signature: Signature, sites: Iterable[tuple[Tensors, np.ndarray]], balance: Balance, images: int
) -> Ridge | Discriminant:
    """sites: each one's moments, and its class counts."""
    if signature.classes:
        return Discriminant.of_sites((sums for sums, _ in sites), _covariates(signature))
    weighted = ((sums, balance.weights(counts)) for sums, counts in sites)
    return Ridge.of_sites(weighted, images, _covariates(signature))


@dataclass(frozen=True)
class InTotals:
    """The same heads from two totals: each class's sum, and then one matrix.

    A class's features enter only one sum. From several that weigh the sites differently, a
    coordinator could solve for one site's own. So the ridge takes each site's classes to lie where
    the federation's do, which changes only its small correction for rare classes.
    """

    signature: Signature
    balance: Balance
    images: int  # of all sites. Terms are so many times their share, to keep their precision.

    def class_term(self, batches: Iterable[tuple[np.ndarray, Tensor]], width: int) -> Tensor:
        """A site's term of the first total, from batches of (labels, features)."""
        kinds = torch.eye(self.signature.outputs).double()
        counts, sums = kinds.new_zeros(len(kinds)), kinds.new_zeros(len(kinds), width)
        for labels, features in batches:
            counts += kinds[labels].sum(dim=0)
            sums += kinds[labels].T @ features
        if self.signature.classes:
            return less_offset(counts, sums)
        return self.images * torch.tensor(self.balance.weights(counts.numpy()))[:, None] * sums

    def means(self, counts: np.ndarray, total: Tensor) -> Tensor:
        """Each class's. counts: (sites, classes)."""
        if self.signature.classes:
            return class_means(torch.tensor(counts).double(), total)
        return 2 * total / self.images  # each class weighs a half

    def square_term(self, moments: Tensors, means: Tensor) -> Tensor:
        """A site's term of the second total, as its upper triangle."""
        if self.signature.classes:
            return triangle_of(scatter_about(means, moments))
        per_image = self.balance.weights(moments["counts"].numpy())
        return self.images * triangle_of(weighted_square(moments, per_image, self.images))

    def solver(self, counts: np.ndarray, means: Tensor, total: Tensor) -> Ridge | Discriminant:
        square, covariates = mirrored(total), _covariates(self.signature)
        if self.signature.classes:
            return Discriminant(
                torch.tensor(counts.sum(axis=0)).double(), means, square, covariates
            )
        per_image = torch.tensor(np.array([self.balance.weights(own) for own in counts]))
        at_sites = means.expand(len(counts), -1, -1)
        return Ridge(square / self.images, at_sites, torch.tensor(counts), per_image, covariates)


def _covariates(signature: Signature) -> int:
    return sum(covariate.width for covariate in signature.covariates)


def strengths_for(signature: Signature, given: float | None) -> Sequence[float]:
    """The penalties to try. The first serves unless validation clearly favours another."""
    if given:
        return [given]
    are_few = signature.bags and signature.bags.width <= discriminant.FEW
    return discriminant.STRENGTHS_OF_FEW if signature.classes and are_few else ridge.STRENGTHS

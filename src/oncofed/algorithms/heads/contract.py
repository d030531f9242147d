"""What a solver of the closed-form head is: the sums that it needs, and the heads that it gives.

The head is the model's last, linear layer. It can be solved from sums over the sites' features,
with no training. `ridge.py` and `discriminant.py` are the two solvers.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from oncofed.base.errors import OncofedError
from oncofed.base.tensors import Tensors
from oncofed.metrics.balance import Balance

LabelledFeatures = Iterable[tuple[np.ndarray, Tensor]]  # batches of labels and of (images, inputs)

# In order of preference: the first serves unless validation clearly favours another.
RIDGE_PENALTIES = (1e-3, 3e-3, 3e-4, 1e-2, 1e-4, 3e-2, 1e-1)
_FLOOR = 0.05  # of the mean deviation, added to each so that dead features stay small
_COVARIATE_PENALTY = 10  # times the ridge penalty, on a standardised number or a category


@dataclass(frozen=True)
class Heads:
    """One linear head for each ridge penalty: logit = weights · features + bias."""

    weights: Tensor  # (heads, features), or (heads, classes, features) for named classes
    biases: Tensor

    def logits(self, features: Tensor) -> Tensor:
        """Returns (heads, images), or (heads, images, classes)."""
        return (self.weights @ features.T + self.biases[..., None]).movedim(-1, 1)

    def logits_of(self, batches: LabelledFeatures) -> np.ndarray:
        """Returns the logits of all batches, even if there are none."""
        nothing = self.weights.new_zeros(0, self.weights.shape[-1])
        by_batch = [self.logits(features).numpy() for _, features in batches]
        return np.hstack([self.logits(nothing).numpy(), *by_batch])


class HeadFit(Protocol):
    """A solved regression or discriminant, which gives a head for any ridge penalty."""

    def heads(self, ridge_penalties: Iterable[float]) -> Heads:
        """Returns the head for each penalty."""

    def in_order(self, ridge_penalties: Sequence[float]) -> Sequence[float]:
        """Returns the penalties, with the one that the training sums favour first."""


@dataclass(frozen=True)
class HeadSolver(ABC):
    """Solves a head from each site's moments, or under secure aggregation from two totals.

    The first total gives each class's mean, and the second one matrix. A class's features enter
    only one sum. From several that weighed the sites differently, a coordinator could solve for one
    site's own.
    """

    n_classes: int
    n_covariates: int = 0  # how many of the head's last inputs are covariates

    n_second_moments: ClassVar[int]  # one for each class, or one that all classes share

    def ridge_penalties(self, features_per_tile: int) -> Sequence[float]:
        """Lists the penalties to try. tile_width: the features of a slide's tile, if any."""
        return RIDGE_PENALTIES

    def moments(self, batches: LabelledFeatures, width: int) -> Tensors:
        """Returns a site's count and sum of each class, and its second moments."""
        counts = torch.zeros(self.n_classes, dtype=torch.float64)
        sums = counts.new_zeros(self.n_classes, width)
        squares = counts.new_zeros(self.n_second_moments, width, width)
        for labels, features in batches:
            for label in range(self.n_classes):
                rows = features[torch.from_numpy(labels == label)]
                counts[label] += len(rows)
                sums[label] += rows.sum(dim=0)
                squares[label % self.n_second_moments].addmm_(rows.T, rows)
        return Tensors({"counts": counts, "sums": sums, "squares": squares})

    def class_sums(self, batches: LabelledFeatures, width: int) -> tuple[Tensor, Tensor]:
        """Returns the counts and the sums alone, which are far cheaper than `moments`."""
        one_hot = torch.eye(self.n_classes).double()
        counts, sums = one_hot.new_zeros(self.n_classes), one_hot.new_zeros(self.n_classes, width)
        for labels, features in batches:
            counts += one_hot[labels].sum(dim=0)
            sums += one_hot[labels].T @ features
        return counts, sums

    def fit(self, sites: Iterable[tuple[Tensors, np.ndarray]], balance: Balance) -> HeadFit:
        """Fits the head to each site's `moments` and class counts."""
        return self.fit_condensed(((self.condensed(m, balance), c) for m, c in sites), balance)

    def condensed(self, moments: Tensors, balance: Balance) -> Tensors:
        """Returns a site's `moments` with only one second moment, which is all that it sends."""
        return moments

    @abstractmethod
    def fit_condensed(
        self, sites: Iterable[tuple[Tensors, np.ndarray]], balance: Balance
    ) -> HeadFit:
        """Fits the head to each site's `condensed` moments and class counts."""

    @abstractmethod
    def class_term(self, counts: Tensor, sums: Tensor, balance: Balance) -> Tensor:
        """Returns a site's term of the first total, from its `class_sums`."""

    @abstractmethod
    def class_means(self, counts: np.ndarray, total: Tensor, balance: Balance) -> Tensor:
        """Returns each class's mean, from the first total. counts: (sites, classes)."""

    @abstractmethod
    def square_term(self, moments: Tensors, means: Tensor, balance: Balance) -> Tensor:
        """Returns a site's term of the second total, as the upper triangle of a matrix."""

    @abstractmethod
    def fit_totals(
        self, counts: np.ndarray, means: Tensor, total: Tensor, balance: Balance
    ) -> HeadFit:
        """Fits the head to the classes' means and the second total."""

    def constrained(self, means: Tensor, counts: Tensor) -> Tensor:
        """Returns the classes' means as the head's model of them has them. counts: of each."""
        return means

    def rescaling(self, balance: Balance, rest: Balance) -> float | None:
        """Returns the factor that turns the other sites' terms into those that they would send by
        themselves, or None if no one factor does."""
        return 1.0

    def means_without(
        self, site: Tensors, others: np.ndarray, total: Tensor, balance: Balance
    ) -> Tensor | None:
        """Returns the classes' means at the other sites, if the first total can give them.

        site: its counts and sums. others: the other sites' (sites, classes) counts.
        """
        if not (factor := self.rescaling(balance, rest := balance.among(others))):
            return None
        term = self.class_term(site["counts"], site["sums"], balance)
        return self.class_means(others, factor * (total - term), rest)

    def fit_without(
        self, site: Tensors, others: np.ndarray, totals: Tensors, balance: Balance
    ) -> HeadFit | None:
        """Fits the head to the other sites, if the totals allow that.

        site: its `moments`. totals: the first as "sums", the second as "squares", and the "means".
        """
        if (means := self.means_without(site, others, totals["sums"], balance)) is None:
            return None
        squares = totals["squares"] - self.square_term(site, totals["means"], balance)
        rest = balance.among(others)
        return self.fit_totals(others, means, (self.rescaling(balance, rest) or 0) * squares, rest)

    @abstractmethod
    def personal_candidates(
        self, moments: Tensors, ridge_penalties: Sequence[float], weight: Tensor, bias: Tensor
    ) -> Heads:
        """Returns one site's own head at each penalty, and last the shared head.

        weight, bias: the shared head's, with a row for each class.
        """

    def from_class_rows(self, rows: Tensor) -> Tensor:
        """Turns a head's row for each class into the form in which `Heads` holds one."""
        return rows


def deviations_in(covariance: Tensor, covariates: int) -> Tensor:
    """Returns what to divide each input by, so that one penalty suits all.

    covariates: how many of the last inputs are covariates.
    """
    if not covariance.isfinite().all():
        raise OncofedError("The backbone's features are not finite. Choose other --weights.")
    return deviations_from(covariance.diagonal(), covariates)


def deviations_from(variances: Tensor, covariates: int) -> Tensor:
    deviation = variances.clamp(min=0).sqrt()
    deviation += _FLOOR * deviation.mean() + 1e-12
    if covariates:  # which the penalty that suits hundreds of features would all but erase
        deviation[-covariates:] = (_COVARIATE_PENALTY / len(deviation)) ** 0.5
    return deviation


def nearest_centroid(means: Tensor, inputs: Tensor) -> Tensor:
    """Returns the inputs' logits for each class, up to a scale and a shift.

    It ignores how the inputs vary together. A covariance within the classes would rest on these
    inputs' own labels, and so would bend any head towards agreeing with those.
    """
    return inputs @ (means / deviations_in(inputs.var(dim=0, correction=0).diag(), 0) ** 2).T

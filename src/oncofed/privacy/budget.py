"""How a run's ε is shared out between its releases, and the noise that each then takes.

A patient is in one split, so training, validation and the test can each spend all of ε. In a real
cross-validation every patient both trains and is tested, so those two divide it. A share is of
1/σ², which is what adds up over Gaussian releases.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from oncofed.base.tensors import Tensors
from oncofed.privacy.accountant import epsilon_of, noise_std_for, noise_std_for_steps
from oncofed.privacy.keystream import Keystream
from oncofed.privacy.noise import noised

Purpose = Literal[
    "counts",
    "directions",
    "products",
    "contrasts",
    "both",
    "gradients",
    "agreement",
    "hazard",
    "validation",
    "scores",
    "ranks",
    "subgroups",
    "units",
]
_HEAD_SHARES = {"directions": 0.1, "products": 0.28, "contrasts": 0.62}
_HEAD_SHARES["both"] = _HEAD_SHARES["products"] + _HEAD_SHARES["contrasts"]
_ANALYSIS_WEIGHT = 0.5  # of the units, or one column's subgroups, against the test's total


@dataclass(frozen=True)
class Budget:
    """One run's ε and δ, and their division among its releases."""

    epsilon: float
    delta: float
    rounds: int
    solves_head: bool
    counts_share: float = 0.03  # of each split's budget
    agreement_share: float = 0  # of the training patients', to check that the sites agree
    hazard_share: float = 0  # of the training patients', for survival's baseline hazard
    tested_share: float = 0  # of the training patients', where they are tested too
    has_ranks: bool = False  # the test also gives AUCs within sites
    n_subgroup_columns: int = 0
    has_units: bool = False
    # Each site adds all of its own noise to the head's sums, and so may solve heads from those.
    has_whole_noise_in_head: bool = False
    n_outcomes: int = 1  # each has a run of its own, with an equal part of every share

    def share(self, purpose: Purpose) -> float:
        """Returns a purpose's share of the budget: for gradients and subgroups, that of each."""
        rest = 1 - self.counts_share
        training = rest - self.agreement_share - self.hazard_share - self.tested_share
        head = training * self.solves_head / (2 if self.rounds else 1)
        shares = {name: head * part for name, part in _HEAD_SHARES.items()}
        shares |= {"gradients": (training - head) / self.rounds if self.rounds else 0}
        shares |= {"counts": self.counts_share, "agreement": self.agreement_share}
        shares |= {"validation": 0 if self.tested_share else rest, "hazard": self.hazard_share}
        n_analyses = self.n_subgroup_columns + self.has_units
        scores = (self.tested_share or rest) / (1 + self.has_ranks + _ANALYSIS_WEIGHT * n_analyses)
        shares |= {"scores": scores, "ranks": scores * self.has_ranks}
        shares |= {"subgroups": scores * _ANALYSIS_WEIGHT * bool(self.n_subgroup_columns)}
        return (shares | {"units": scores * _ANALYSIS_WEIGHT * self.has_units})[purpose]

    def noise_std(self, purpose: Purpose, n_sharing_sites: int = 1) -> float:
        """Returns the standard deviation of one site's noise.

        Where sites share it, all but one of them suffice: each site knows its own, and may tell the
        coordinator.
        """
        whole = noise_std_for(self.epsilon, self.delta) * self.n_outcomes**0.5
        return whole / (self.share(purpose) * max(1, n_sharing_sites - 1)) ** 0.5

    def noise_std_of_steps(self, rate: float, steps: int) -> float:
        """Returns the noise of each of a site's own steps. steps: how many each round has."""
        left = self.share("gradients") * self.rounds
        beside = (1 - left) / noise_std_for(self.epsilon, self.delta) ** 2
        return noise_std_for_steps(self.epsilon, self.delta, rate, steps * self.rounds, beside)

    @property
    def epsilon_of_counts(self) -> float:
        """What a run has spent if it ends after the counts, rounded up to two decimals."""
        spent = epsilon_of(self.noise_std("counts") / self.n_outcomes**0.5, self.delta)
        return min(self.epsilon, math.ceil(100 * spent) / 100)

    def epsilon_alone(self, n_sharing_sites: int) -> float:
        """Returns the ε that a site's own part of the noise gives, whatever the others do."""
        precision = self.counts_share + (1 - self.counts_share) * max(1, n_sharing_sites - 1)
        return epsilon_of(noise_std_for(self.epsilon, self.delta) / precision**0.5, self.delta)


@dataclass(frozen=True)
class SiteNoise:
    """What a site needs under ε: its budget, its noisy counts, and its source of randomness."""

    budget: Budget
    counts: np.ndarray  # (splits, classes): `noisy_counts`, the only ones that it may act on
    source: Callable[[str], Keystream]  # for a purpose


def patient_weights(patients: np.ndarray) -> np.ndarray:
    """Returns each image's weight, such that every patient's add up to 1."""
    _, places, sizes = np.unique(patients, return_inverse=True, return_counts=True)
    return 1 / sizes[places]


def noisy_counts(counts: np.ndarray, budget: Budget, source: Keystream) -> np.ndarray:
    """Returns noisy whole numbers of patients, from (splits, classes) sums of `patient_weights`."""
    clean = Tensors({"counts": torch.from_numpy(counts)})
    noisy = noised(clean, budget.noise_std("counts"), source)["counts"].numpy()
    whole = noisy.round().clip(0).astype(np.int64)
    whole[0, noisy[0].argmax()] += not whole[0].any()  # so that noise alone keeps no site out
    return whole

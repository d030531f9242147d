"""What a site counts of its test patients under differential privacy.

Each function returns a vector that one patient, whose images' weights add up to 1, moves by 1 at
most. `metrics/noisy_ranks.py` explains the counts of pairs.
"""

from collections.abc import Sequence

import numpy as np

from oncofed.metrics.noisy_ranks import NoisyRanks, scales_of
from oncofed.metrics.survival.concordance import pair_counts
from oncofed.metrics.survival.follow_up import FollowUp
from oncofed.metrics.survival.life_table import NOISY_ENDS, LifeTable, tabulated

# Times have an order, as three classes or more have: up to half of n² pairs can be compared.
_AS_CLASSES = 3
_C_INDEX_SHARE = 0.75  # of the release of ranks. The AUC at the horizon has the rest.
_COUNTS_SHARE = 0.75  # of the life table's. The sum of the risks has the rest.


def ranks(
    models: Sequence[FollowUp], weights: np.ndarray, horizon: float | None = None
) -> np.ndarray:
    """Returns a site's pairs, and each model's rightly less wrongly ranked ones, over its size."""
    pairs, *right = pair_counts(models, horizon, weights).sum(axis=0) / 2
    leads = [2 * count - pairs for count in right]
    return np.array([pairs, *leads]) / max(weights.sum(), 1) * scales_of(len(models), _AS_CLASSES)


def both_ranks(
    models: Sequence[FollowUp], weights: np.ndarray, horizon: float
) -> dict[str, np.ndarray]:
    """Returns the ranks of all models for the c-index, and the first one's at the horizon."""
    return {
        "ranks": ranks(models, weights) * _C_INDEX_SHARE**0.5,
        "at_horizon": ranks(models[:1], weights, horizon) * (1 - _C_INDEX_SHARE) ** 0.5,
    }


def read_ranks(total: np.ndarray, noise_std: float, seed: int, share: float = 1) -> NoisyRanks:
    return NoisyRanks(total / share**0.5, noise_std / share**0.5, _AS_CLASSES, seed)


def read_both_ranks(
    total: dict[str, np.ndarray], noise_std: float, seed: int
) -> tuple[NoisyRanks, NoisyRanks]:
    return (
        read_ranks(total["ranks"], noise_std, seed, _C_INDEX_SHARE),
        read_ranks(total["at_horizon"], noise_std, seed, 1 - _C_INDEX_SHARE),
    )


def table(follow_up: FollowUp, weights: np.ndarray, horizon: float) -> dict[str, np.ndarray]:
    """Returns a life table of the two risk groups, with each group's sum of risks."""
    one_bin = np.zeros(len(weights), int)
    counts, risks = tabulated(follow_up, one_bin, 1, NOISY_ENDS * horizon, weights)
    return {"table": counts * _COUNTS_SHARE**0.5, "risks": risks * (1 - _COUNTS_SHARE) ** 0.5}


def read_table(total: dict[str, np.ndarray], noise_std: float, horizon: float) -> LifeTable:
    return LifeTable(
        total["table"] / _COUNTS_SHARE**0.5,
        total["risks"] / (1 - _COUNTS_SHARE) ** 0.5,
        NOISY_ENDS * horizon,
        is_grouped=True,
        noise_std=noise_std / _COUNTS_SHARE**0.5,
    )

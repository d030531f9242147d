"""Round 0: a head solved from the sites' feature sums, its strength chosen on validation."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from operator import add

import numpy as np
import torch
from scipy.special import ndtri

from oncofed.algorithms.ridge import Ridge
from oncofed.federation import tasks
from oncofed.federation.validation import Validation, add_up
from oncofed.tensors import Tensors
from oncofed.training.roles import Roles

# In order of preference: the first serves unless validation clearly favours another.
STRENGTHS = (1e-3, 3e-3, 3e-4, 1e-2, 1e-4, 3e-2, 1e-1)


def fit_head(
    ask_all: Callable[[tasks.Task], Iterator[tuple[str, Tensors]]],
    weights: Tensors,
    roles: Roles,
    balance: Mapping[str, np.ndarray],
    images: int,
    strength: float | None,
) -> tuple[Tensors, Validation, float]:
    """The weights with the new head, how they validate, and the strength chosen."""
    if roles.averaged:
        # Training will normalise by these images' statistics, so the head must be fitted to them.
        replies = ask_all(tasks.MeasureStatistics(weights))
        weights |= reduce(add, (reply for _, reply in replies)) / images
    replies = ask_all(tasks.SumFeatures(weights))
    regression = Ridge(((sums, balance[site]) for site, sums in replies), images)
    strengths = [strength] if strength else STRENGTHS
    heads = regression.heads(strengths)
    tried = add_up(ask_all(tasks.TryHeads(weights, heads)), balance)
    chosen = _choose(tried)
    halves = torch.tensor([-0.5, 0.5], dtype=torch.float64)  # two outputs, a logit apart
    head = {
        "head.weight": halves.outer(heads.weights[chosen]).float(),
        "head.bias": (halves * heads.biases[chosen]).float(),
    }
    return weights | head, tried[chosen], strengths[chosen]


def _choose(tried: list[Validation]) -> int:
    # On the probit scale an AUC's standard error depends on the numbers of images alone. The
    # heads share those images, so a fraction of it is noise in their differences.
    merits = ndtri(np.clip([validation.merit or 0 for validation in tried], 1e-9, 1 - 1e-9))
    noise = 0.5 * np.sqrt((0.5 / tried[0].counts.sum(axis=1).clip(1)).sum())
    return int(np.argmax(merits >= merits.max() - noise))

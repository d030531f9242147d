"""Round 0: a head solved from the sites' feature sums, its strength chosen on validation."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy.special import ndtri

from oncofed.algorithms.ridge import Balance, Ridge
from oncofed.base.tensors import Tensors
from oncofed.data.covariates import Covariate, no_values
from oncofed.federation import tasks
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.coordinator.validation import Validation, validations_in
from oncofed.federation.failures import Failure, round_failed
from oncofed.models.covariates import DEVIATION, MEAN
from oncofed.models.names import HEAD_BIAS, HEAD_WEIGHT
from oncofed.models.roles import Roles

# In order of preference: the first serves unless validation clearly favours another.
STRENGTHS = (1e-3, 3e-3, 3e-4, 1e-2, 1e-4, 3e-2, 1e-1)


def standardisation(
    aggregator: Aggregator, trainers: Roster, covariates: tuple[Covariate, ...]
) -> Tensors:
    """Each covariate's mean and deviation, over all sites' training images."""
    total = _total(aggregator, trainers, tasks.SumCovariates(covariates))
    for covariate, count in zip(covariates, total["counts"], strict=True):
        if not count:
            raise no_values(covariate.column)
    mean = total["sums"] / total["counts"]
    deviation = (total["squares"] / total["counts"] - mean**2).clamp(min=0).sqrt()
    is_constant = deviation <= 1e-6 * mean.abs()
    return Tensors({MEAN: mean.float(), DEVIATION: deviation.masked_fill(is_constant, 1).float()})


def fit_head(
    aggregator: Aggregator,
    trainers: Roster,
    weights: Tensors,
    roles: Roles,
    balance: Balance,
    strength: float | None,
    covariates: tuple[Covariate, ...],
) -> tuple[Tensors, Validation, float]:
    """Returns the weights with the new head, how they validate, and the strength chosen."""
    sites, images = list(trainers), sum(member.images for member in trainers.values())
    total = partial(_total, aggregator, trainers)

    def moments_and_weights() -> Iterator[tuple[Tensors, np.ndarray]]:
        """Asks site by site, since each one's targets are shifted by its own residual."""
        for site, reply in aggregator.singles(tasks.SumFeatures(weights), sites):
            if isinstance(reply, Failure):
                raise round_failed(0, {site: reply})
            yield reply, balance.weights(trainers[site].disclosed_training)

    if roles.averaged:
        # Training will normalise by these images' statistics, so the head must be fitted to them.
        weights |= total(tasks.MeasureStatistics(weights)).part("averaged") / images
    strengths = [strength] if strength else STRENGTHS
    heads = Ridge(moments_and_weights(), images, sum(c.width for c in covariates)).heads(strengths)
    tried = validations_in(total(tasks.TryHeads(weights, heads, balance.within_sites)))
    chosen = _choose(tried)
    halves = torch.tensor([-0.5, 0.5], dtype=torch.float64)  # two outputs, a logit apart
    head = {
        HEAD_WEIGHT: halves.outer(heads.weights[chosen]).float(),
        HEAD_BIAS: (halves * heads.biases[chosen]).float(),
    }
    return weights | head, tried[chosen], strengths[chosen]


def _total(aggregator: Aggregator, trainers: Roster, task: tasks.Task) -> Tensors:
    summed = aggregator.total(task, list(trainers))
    if summed.failures:
        raise round_failed(0, summed.failures)
    return summed.sums


def _choose(tried: list[Validation]) -> int:
    # On the probit scale an AUC's standard error depends on the numbers of images alone. The
    # heads share those images, so a fraction of it is noise in their differences.
    probits = ndtri(
        np.clip([validation.selection_score or 0 for validation in tried], 1e-9, 1 - 1e-9)
    )
    noise = 0.5 * np.sqrt((0.5 / tried[0].counts.sum(axis=1).clip(1)).sum())
    return int(np.argmax(probits >= probits.max() - noise))

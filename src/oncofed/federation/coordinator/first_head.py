"""Round 0: a head solved from the sites' feature sums, its strength chosen on validation."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from oncofed.algorithms.ridge import STRENGTHS, Balance, Ridge
from oncofed.base.tensors import Tensors
from oncofed.data.covariates import Covariate, no_values
from oncofed.federation import tasks
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.coordinator.validation import Validation, validations_in
from oncofed.federation.failures import Failure, round_failed
from oncofed.metrics.histogram import first_unless_beaten
from oncofed.models.covariates import DEVIATION, MEAN
from oncofed.models.names import as_head
from oncofed.models.roles import Roles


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
    chosen = first_unless_beaten(
        [own.selection_score for own in tried], tried[0].counts.sum(axis=1)
    )
    head = as_head(heads.weights[chosen], heads.biases[chosen])
    return weights | head, tried[chosen], strengths[chosen]


def _total(aggregator: Aggregator, trainers: Roster, task: tasks.Task) -> Tensors:
    summed = aggregator.total(task, list(trainers))
    if summed.failures:
        raise round_failed(0, summed.failures)
    return summed.sums

"""Round 0: what is solved from the sites' sums. The ridge penalty is chosen on validation."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from torch import Tensor

from oncofed.algorithms.heads.lesion_finder import FITS, solve_finder
from oncofed.base.tensors import Tensors
from oncofed.base.wording import counted, some_of
from oncofed.data.columns.covariates import Covariate, no_values
from oncofed.data.slides.kinds import is_foreign
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator, ReplyTotal, add_replies
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.failures import Failure, round_failed
from oncofed.metrics.balance import Balance
from oncofed.metrics.histogram import first_within_noise_of_best
from oncofed.models.bags import TILE_DEVIATION, TILE_MEAN
from oncofed.models.covariates import DEVIATION, MEAN
from oncofed.models.finder import FINDER
from oncofed.models.names import as_head
from oncofed.models.roles import Roles
from oncofed.privacy.fixed_point import SCALE
from oncofed.privacy.settings import FEWEST_SITES
from oncofed.targets.contract import Validation

_LEAST_DEVIATION = 0.4  # of the median feature's
_FEW_FILMS = 50
_NO_BOXES = (
    "No site of this model has --boxes on enough training patients, so it reads each image as a "
    "whole, and marks nothing."
)


def standardisation(
    aggregator: Aggregator, trainers: Roster, covariates: tuple[Covariate, ...]
) -> Tensors:
    """Returns each covariate's mean and standard deviation, over all sites' training images."""
    total = total_of_all(aggregator, trainers, queries.SumCovariates(covariates))
    for covariate, count in zip(covariates, total["counts"], strict=True):
        if not count:
            raise no_values(covariate.column)
    rounding = len(trainers) / SCALE if aggregator.context.settings.secure_aggregation else 0
    return Tensors(dict(zip((MEAN, DEVIATION), _mean_and_deviation(total, rounding), strict=True)))


def standardisation_of_tiles(aggregator: Aggregator, trainers: Roster) -> tuple[Tensors, list[str]]:
    """Returns the mean and standard deviation of tiles' features, and any warning.

    Each slide counts alike.
    """
    if aggregator.context.settings.secure_aggregation:
        total, outliers = total_of_all(aggregator, trainers, queries.SumTiles()), []
    else:
        replies = list(aggregator.singles(queries.SumTiles(), list(trainers)))
        total = _complete(add_replies(replies))
        sites = {
            site: sums for site, sums in replies if isinstance(sums, Tensors) and sums["counts"]
        }
        outliers = [site for site, sums in sites.items() if _stands_out(sums, total - sums)]
    if not total["counts"]:
        return Tensors(), []
    warning = (
        f"The features of {some_of(outliers)} are so unlike the other sites' that they may be of "
        "another encoder. Check that all were made alike."
    )
    mean, deviation = _mean_and_deviation(total)
    # A feature that hardly varies in training must not swamp the rest on a slide where it does.
    deviation = deviation.clamp(min=_LEAST_DEVIATION * float(deviation.median()))
    return Tensors({TILE_MEAN: mean, TILE_DEVIATION: deviation}), [warning] if outliers else []


def _stands_out(site_sums: Tensors, rest: Tensors) -> bool:
    """Says whether one site's features are unlike those of all the other sites."""
    if site_sums["counts"] > rest["counts"]:  # the rest are too few to judge it by
        return False
    mean, reference = _mean_and_deviation(site_sums)[0], _mean_and_deviation(rest)
    return is_foreign(*(part.numpy() for part in (mean, *reference)))


def _mean_and_deviation(total: Tensors, rounding: float = 0) -> tuple[Tensor, Tensor]:
    """Returns the mean and standard deviation. rounding: by how much each sum may be off."""
    mean = total["sums"] / total["counts"]
    deviation = (total["squares"] / total["counts"] - mean**2).clamp(min=0).sqrt()
    is_constant = deviation <= 1e-6 * mean.abs()
    is_constant |= deviation**2 <= rounding * (1 + 2 * mean.abs()) / total["counts"]
    return mean.float(), deviation.masked_fill(is_constant, 1).float()


def fit_finder(
    aggregator: Aggregator, trainers: Roster, weights: Tensors
) -> tuple[Tensors, list[str]]:
    """Returns the weights with the lesion finder's, and any warning."""
    for fit in range(FITS):
        total = total_of_all(aggregator, trainers, queries.SumPatches(weights, fit))
        films, sites = map(int, total["counts"].tolist())
        if not films:
            return weights, [_NO_BOXES]
        weights = weights | {FINDER: solve_finder(total)}
    warnings = []
    if films < _FEW_FILMS:
        warnings.append(f"Only {counted(films, 'image')} taught the model where to look.")
    if aggregator.context.settings.secure_aggregation and sites < FEWEST_SITES:
        warnings.append(
            f"Only {counted(sites, 'site')} gave boxes, so secure aggregation hides "
            f"little of the sums over them. That takes {FEWEST_SITES}."
        )
    return weights, warnings


def fit_head(
    aggregator: Aggregator,
    trainers: Roster,
    weights: Tensors,
    roles: Roles,
    balance: Balance,
    ridge_penalty: float | None,
    *,
    validates: bool,
) -> tuple[Tensors, Validation, float]:
    """Returns the weights with the new head, how they validate, and the ridge penalty chosen."""
    sites, images = list(trainers), sum(member.images for member in trainers.values())
    total = partial(total_of_all, aggregator, trainers)

    def moments_and_counts() -> Iterator[tuple[Tensors, np.ndarray]]:
        """Asks site by site, since the head allows for how each differs from the rest."""
        for site, reply in aggregator.singles(queries.SumFeatures(weights), sites):
            if isinstance(reply, Failure):
                raise round_failed(0, {site: reply})
            yield reply, trainers[site].disclosed_training

    if roles.averaged:
        # Training will normalise by these images' statistics, so the head must be fitted to them.
        weights |= total(queries.MeasureStatistics(weights)).part("averaged") / images
    signature = aggregator.context.signature
    solver, penalties = signature.head_solver, signature.ridge_penalties(ridge_penalty)
    if aggregator.context.settings.secure_aggregation:
        counts = np.array([member.disclosed_training for member in trainers.values()])
        means = solver.class_means(
            counts, total(queries.SumClasses(weights, balance))["sums"], balance
        )
        squares = total(queries.SumSquares(weights, balance, means))["squares"]
        heads = solver.fit_totals(counts, means, squares, balance).heads(penalties)
    else:
        heads = solver.fit(moments_and_counts(), balance).heads(penalties)
    tried = [signature.target.no_validation()]
    if validates:
        query = queries.TryHeads(weights, heads, balance.within_sites)
        tried = query.validations(total(query), signature.target)
    chosen = first_within_noise_of_best([head.selection_score for head in tried], tried[0].sizes)
    head = as_head(heads.weights[chosen], heads.biases[chosen])
    return weights | head, tried[chosen], penalties[chosen]


def total_of_all(aggregator: Aggregator, trainers: Roster, query: queries.Query) -> Tensors:
    """Returns the sum of the replies, and ends the run if any site fails to give one."""
    return _complete(aggregator.total(query, list(trainers)))


def _complete(summed: ReplyTotal) -> Tensors:
    if summed.failures:
        raise round_failed(0, summed.failures)
    return summed.sums

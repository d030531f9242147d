"""Round 0: what is solved from the sites' sums. The ridge penalty is chosen on validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from oncofed.algorithms.heads.contract import HeadFit
from oncofed.algorithms.heads.lesion_finder import FITS, solve_finder
from oncofed.base.tensors import Tensors
from oncofed.base.wording import counted
from oncofed.data.columns.covariates import Covariate, no_values
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.failures import Failure, round_failed
from oncofed.federation.queries.inputs import mean_and_deviation
from oncofed.metrics.balance import Balance
from oncofed.metrics.histogram import first_within_noise_of_best
from oncofed.models.bags import TILE_DEVIATION, TILE_MEAN
from oncofed.models.covariates import DEVIATION, MEAN
from oncofed.models.finder import FINDER
from oncofed.models.names import as_head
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
        if not (count or aggregator.context.is_a_baseline):
            raise no_values(covariate.column)
    total |= {"counts": total["counts"].clamp(min=1)}
    rounding = len(trainers) / SCALE if aggregator.context.settings.secure_aggregation else 0
    return Tensors(dict(zip((MEAN, DEVIATION), mean_and_deviation(total, rounding), strict=True)))


def standardisation_of_tiles(total: Tensors) -> Tensors:
    """Returns the mean and standard deviation of tiles' features. Each slide counts alike."""
    if not total["counts"]:
        return Tensors()
    mean, deviation = mean_and_deviation(total)
    # A feature that hardly varies in training must not swamp the rest on a slide where it does.
    deviation = deviation.clamp(min=_LEAST_DEVIATION * float(deviation.median()))
    return Tensors({TILE_MEAN: mean, TILE_DEVIATION: deviation})


def standardisation_by_bounds(covariates: tuple[Covariate, ...]) -> Tensors:
    """Returns what takes each bounded covariate to within ±1, which needs no site's data."""
    lows, highs = torch.tensor([covariate.bounds or (-1.0, 1.0) for covariate in covariates]).T
    return Tensors({MEAN: (lows + highs) / 2, DEVIATION: (highs - lows) / 2})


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


@dataclass(frozen=True)
class HeadTotals:
    """What the sites' features added up to, and the fit that those sums gave."""

    fit: HeadFit
    counts: Tensor  # (sites, classes)
    totals: Tensors  # "sums", of the solver's `class_term`; under masks also "means" and "squares"


def with_statistics(aggregator: Aggregator, trainers: Roster, weights: Tensors) -> Tensors:
    """Adds the BatchNorm statistics that training will normalise by, for the head to suit them."""
    if not aggregator.context.roles.averaged:
        return weights
    total = total_of_all(aggregator, trainers, queries.MeasureStatistics(weights))
    return weights | total.part("averaged") / sum(member.images for member in trainers.values())


def head_totals(
    aggregator: Aggregator, trainers: Roster, weights: Tensors, balance: Balance
) -> HeadTotals:
    solver, total = (
        aggregator.context.signature.head_solver,
        partial(total_of_all, aggregator, trainers),
    )
    counts = np.array([member.disclosed_training for member in trainers.values()])
    if aggregator.context.settings.secure_aggregation:
        totals = total(queries.SumClasses(weights, balance))
        means = solver.class_means(counts, totals["sums"], balance)
        totals |= total(queries.SumSquares(weights, balance, means)) | {"means": means}
        fit = solver.fit_totals(counts, means, totals["squares"], balance)
        return HeadTotals(fit, torch.tensor(counts), totals)
    terms = []

    def moments_and_counts() -> Iterator[tuple[Tensors, np.ndarray]]:
        """Asks site by site, since the head allows for how each differs from the rest."""
        query = queries.SumFeatures(weights, balance)
        for site, reply in aggregator.singles(query, list(trainers)):
            if isinstance(reply, Failure):
                raise round_failed(0, {site: reply})
            terms.append(solver.class_term(reply["counts"], reply["sums"], balance))
            yield query.condensed_in(reply), trainers[site].disclosed_training

    fit = solver.fit_condensed(moments_and_counts(), balance)
    return HeadTotals(fit, torch.tensor(counts), Tensors({"sums": torch.stack(terms).sum(dim=0)}))


def chosen_head(
    aggregator: Aggregator,
    trainers: Roster,
    weights: Tensors,
    fit: HeadFit,
    balance: Balance,
    *,
    validates: bool,
) -> tuple[Tensors, Validation, float]:
    """Returns the weights with the new head, how they validate, and the ridge penalty chosen."""
    signature = aggregator.context.signature
    penalties = signature.ridge_penalties(aggregator.context.settings.head_strength)
    if signature.bags:  # single images are often many to a patient, which would mislead it
        penalties = fit.in_order(penalties)
    heads, tried = fit.heads(penalties), [signature.target.no_validation()]
    if validates:
        query = queries.TryHeads(weights, heads, balance.within_sites)
        tried = query.validations(total_of_all(aggregator, trainers, query), signature.target)
    chosen = first_within_noise_of_best([head.selection_score for head in tried], tried[0].sizes)
    head = as_head(heads.weights[chosen], heads.biases[chosen])
    return weights | head, tried[chosen], penalties[chosen]


def total_of_all(aggregator: Aggregator, trainers: Roster, query: queries.Query) -> Tensors:
    """Returns the sum of the replies, and ends the run if any site fails to give one."""
    summed = aggregator.total(query, list(trainers))
    if summed.failures:
        raise round_failed(0, summed.failures)
    return summed.sums

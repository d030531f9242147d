"""Turns pairs, life tables and Cox terms into the scores of metrics.json, whoever added them up."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oncofed.base.wording import some_of
from oncofed.data.account import SplitCounts
from oncofed.data.outcome import Outcome
from oncofed.data.survival.horizon import in_words
from oncofed.metrics.records import Measured
from oncofed.metrics.survival import hazard_ratios
from oncofed.metrics.survival.concordance import UNDEFINED, gain_of, share_of
from oncofed.metrics.survival.life_table import Z_95, LifeTable, as_ratio
from oncofed.models.covariates import Covariates
from oncofed.runs.results.survival import (
    CurvePoint,
    RiskBand,
    RiskGroup,
    Rival,
    SurvivalIntervals,
    SurvivalScored,
    SurvivalScores,
    SurvivalSite,
    SurvivalTest,
)
from oncofed.targets.survival import RISK_GROUPS

Sums = Mapping[str, np.ndarray]  # as `concordance.site_sums` gives them
IMAGE_GROUP = "The image's high risk, against its low"
N_BANDS = 4


def scored(sizes: Sequence[float] = (0, 0, 0), **scores: Measured) -> SurvivalScored:
    """Gathers scores by name. sizes: the images, the patients and their events."""
    scores = {"c_index": UNDEFINED} | scores
    counts = dict(zip(("images", "groups", "events"), map(round, sizes), strict=True))
    return SurvivalScored(
        test=SurvivalScores.model_validate({n: s.value for n, s in scores.items()} | counts),
        intervals=SurvivalIntervals(**{name: score.interval for name, score in scores.items()}),
    )


def scored_from(sums: Sums, **further: Measured) -> SurvivalScored:
    c_index, auc = share_of(sums["pairs"]), share_of(sums["at_horizon"])
    return scored(sums["sizes"].tolist(), c_index=c_index, auc_at_horizon=auc, **further)


def total_of(parts: Sequence[Sums]) -> Sums:
    return {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0]}


def sites_from(
    counts: Mapping[str, SplitCounts], by_site: Mapping[str, Sums]
) -> dict[str, SurvivalSite]:
    """Scores each site, with empty scores for those that lack sums."""
    return {
        site: SurvivalSite(
            **(scored_from(by_site[site]) if site in by_site else scored()).given, counts=of_site
        )
        for site, of_site in counts.items()
    }


def rivals_from(pairs: np.ndarray, names: Sequence[str]) -> dict[str, Rival]:
    return {
        name: Rival(c_index=share_of(pairs, place), gain=gain_of(pairs, place))
        for place, name in enumerate(names, start=1)
    }


def fields_from_table(table: LifeTable, horizon: float) -> dict[str, Any]:
    """Returns the risk groups, and the calibration at the horizon."""

    def band(part: LifeTable) -> RiskBand:
        has_patients = part.patients > 6 * part.noise_std
        return RiskBand(
            patients=round(part.patients),
            events=round(part.events),
            predicted=float(np.clip(part.risks.sum() / part.patients, 0, 1))
            if has_patients
            else None,
            observed=part.risk_by(horizon),
        )

    def group(part: LifeTable) -> RiskGroup:
        leaving = part.counts.sum(axis=(0, 1, 3))
        rows = zip(part.ends, part.at_risk[1:].clip(0), part.curve(), leaving, strict=False)
        curve = [
            CurvePoint(time=time, at_risk=at_risk, survival=Measured(value=s, interval=(low, high)))
            for time, at_risk, (s, low, high), left in rows
            if left or part.is_grouped
        ]
        return RiskGroup(**band(part).given, curve=curve)

    groups = {name: group(table.of_group(n)) for n, name in enumerate(RISK_GROUPS)}
    return {"risk_groups": groups, "calibration": list(map(band, table.in_parts(N_BANDS)))}


def fields_from_cox(
    terms_at: Callable[[np.ndarray], np.ndarray], covariates: Covariates | None
) -> dict[str, Any]:
    """Returns the hazard ratios and the calibration slope. covariates: those to adjust for."""
    size = hazard_ratios.n_coefficients(covariates.width if covariates else 0)
    units, is_free = np.eye(size), np.ones(size, bool)
    contrasts = {IMAGE_GROUP: units[hazard_ratios.ADJUSTED]} if covariates else {}
    start = hazard_ratios.ADJUSTED + 1
    for place, column in enumerate(covariates.columns if covariates else ()):
        if column.categories:
            is_free[start], (reference, *others) = False, column.categories
            for offset, category in enumerate(others, start=1):
                contrasts[f"{column.column} {category}, against {reference}"] = units[
                    start + offset
                ]
        elif covariates:
            deviation = float(covariates.deviation[place])
            step = 10.0 ** np.floor(np.log10(2 * deviation))
            contrasts[f"{column.column}, per {step:g}"] = units[start] * step / deviation
        start += column.width
    fit = hazard_ratios.fitted(terms_at, is_free)

    def ratio(contrast: np.ndarray) -> Measured:
        estimate = hazard_ratios.estimate_of(contrast, *fit)
        return as_ratio(*estimate) if estimate else UNDEFINED

    slope = UNDEFINED
    if estimate := hazard_ratios.estimate_of(units[hazard_ratios.SLOPE], *fit):
        value, reach = estimate[0], Z_95 * estimate[1]
        slope = Measured(value=value, interval=(value - reach, value + reach))
    return {
        "hazard_ratio": ratio(units[hazard_ratios.GROUP]),
        "calibration_slope": slope,
        "adjusted_hazard_ratios": {name: ratio(contrast) for name, contrast in contrasts.items()},
    }


def alarms_in(test: SurvivalTest, outcome: Outcome) -> list[str]:
    """Returns the warnings that put the scores in doubt."""
    ends = {site: scores.intervals.c_index for site, scores in test.sites.items()}
    if not (
        backwards := [site for site, interval in ends.items() if interval and interval[1] < 0.5]
    ):
        return []
    return [
        f"At {some_of(backwards)} the model is clearly worse than chance. Check that "
        f"{outcome.name} and {outcome.time} mean the same there as at the other sites."
    ]


def doubts_in(test: SurvivalTest, outcome: Outcome, *, has_noise: bool) -> list[str]:
    """Returns warnings of the scores that the follow-up cannot give."""
    if has_noise or test.test.auc_at_horizon is not None:
        return []
    if test.test.c_index is None:
        return [
            "No site has a test patient with the event and another who was followed for longer, "
            "so nothing can be scored. --folds 5 tests every patient."
        ]
    return [
        f"No site has a test patient with the event by {in_words(outcome.horizon, outcome.time)} "
        "and another who was followed beyond that, so there is no AUC. Choose another --horizon."
    ]

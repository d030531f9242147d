"""The tables on a model of survival."""

from collections.abc import Iterable, Mapping
from typing import Any

from oncofed.report.run import covariates
from oncofed.report.scores import WITH_INTERVALS, heading_of, measured
from oncofed.report.survival.words import estimate, hazard_title, horizon, within
from oncofed.report.table import Table
from oncofed.runs.evaluation.others import ALONE, COVARIATES_ALONE, IMAGE_ALONE, POOLED
from oncofed.runs.results.survival import RiskBand, SurvivalResults, SurvivalScored


def tables_of(results: SurvivalResults) -> dict[str, Table]:
    sites = results.sites.items() if results.scores_each_site else ()
    groups = {f"{name.title()} risk": group for name, group in results.risk_groups.items()}
    bands = {f"Band {n}": band for n, band in enumerate(results.calibration, start=1)}
    folds = [(str(number), fold) for number, fold in enumerate(results.folds, start=1)]
    ratios = [[name, measured(ratio)] for name, ratio in results.adjusted_hazard_ratios.items()]
    return {
        "scores": scores(results),
        "sites": by_part(results, "Site", [*sites, ("All", results)] if sites else []),
        "folds": by_part(results, "Fold", folds),
        "subgroups": subgroups(results),
        "risk-groups": _bands(results, "Group", groups, "The risk groups"),
        "calibration": _bands(
            results, "Band of risk", bands, "Calibration, from the lowest risk up"
        ),
        "hazard-ratios": Table(
            ["Term", "Hazard ratio"],
            ratios,
            f"One Cox model of the test patients, stratified by site{WITH_INTERVALS}",
        ),
        "covariates": _rivals(
            results,
            {IMAGE_ALONE: "The image alone", COVARIATES_ALONE: f"Only {covariates.named(results)}"},
            "The whole model's gain",
        ),
        "baselines": _rivals(
            results, {ALONE: "Trained alone", POOLED: "All data pooled"}, "Gain of the federation"
        ),
    }


def scores(results: SurvivalResults) -> Table:
    where, by = within(results), horizon(results)
    rows: list[list[Any]] = [
        [f"C-index{where}", estimate(results), "How often the earlier event had the higher risk"],
        [
            f"AUC{where} at {by}",
            estimate(results, "auc_at_horizon"),
            "How often a patient with the event by then outranks one without",
        ],
        [
            hazard_title(results),
            measured(results.hazard_ratio),
            "How many times as often the event comes, at any moment",
        ],
    ]
    if where and results.test.c_index_pooled is not None:
        pooled = estimate(results, "c_index_pooled")
        rows.insert(
            1, ["C-index on all pairs", pooled, "Flatters, where the sites' patients differ"]
        )
    if slope := results.calibration_slope:
        meaning = "1 is right. Below that, the risks lie too far apart"
        rows.append(["Calibration slope", measured(slope), meaning])
    return Table(["Score", "Value", "Meaning"], rows, f"The test scores{WITH_INTERVALS}")


def by_part(
    results: SurvivalResults, heading: str, parts: Iterable[tuple[str, SurvivalScored]]
) -> Table:
    header = [heading, heading_of(results), "Events", "C-index", f"AUC at {horizon(results)}"]
    rows = [
        [name, p.test.images, p.test.events, estimate(p), estimate(p, "auc_at_horizon")]
        for name, p in parts
    ]
    return Table(
        header, rows, f"The scores on pairs of one site, by {heading.lower()}{WITH_INTERVALS}"
    )


def subgroups(results: SurvivalResults) -> Table:
    parts = (
        (f"{column}: {value}", scored)
        for column, by_value in results.subgroups.items()
        for value, scored in by_value.items()
    )
    table = by_part(results, "Subgroup", parts)
    lacking = (*table.header[1:3], table.header[-1]) if results.has_noisy_scores else ()
    return table.without(*lacking)


def _bands(
    results: SurvivalResults, heading: str, bands: Mapping[str, RiskBand], title: str
) -> Table:
    by = horizon(results)
    header = [heading, "Patients", "Events at any time", f"Predicted by {by}", f"Observed by {by}"]

    def row(name: str, band: RiskBand) -> list[Any]:
        return [name, band.patients, band.events, band.predicted, measured(band.observed)]

    return Table(header, [row(*pair) for pair in bands.items()], f"{title}{WITH_INTERVALS}")


def _rivals(results: SurvivalResults, titles: dict[str, str], gain: str) -> Table:
    rows = [
        [title, measured(rival.c_index), measured(rival.gain, signed=True)]
        for name, title in titles.items()
        if (rival := results.rivals.get(name))
    ]
    caption = f"Other models, on the same patients{WITH_INTERVALS}"
    return Table(["Model", f"C-index{within(results)}", gain], rows, caption)

"""The tables that set several outcomes side by side."""

from collections.abc import Callable

from oncofed.report.run.words import headline_auc
from oncofed.report.scores import auc_gain, estimate, measured
from oncofed.report.table import Estimate, Table
from oncofed.runs.results.model import OfOneModel, RunResults
from oncofed.runs.results.outcomes import OutcomesResults

_NONE = Estimate(None, None)


def title_of(column: str, one: OfOneModel) -> str:
    return one.data.outcome.name or column


def ranked(results: OutcomesResults) -> list[tuple[str, OfOneModel]]:
    """Returns the outcomes, with the clearest first."""
    return sorted(results.outcomes.items(), key=lambda pair: results.significance[pair[0]].p)


def is_within_sites(one: OfOneModel) -> bool:
    leaves_sites_out = isinstance(one, RunResults) and one.seen
    return bool(one.leads_within_sites or (leaves_sites_out and one.within_site_auc is not None))


def comparison(results: OutcomesResults) -> Table:
    rows = []
    for column, one in ranked(results):
        test, significance = one.test, results.significance[column]
        counts = "/".join(f"{size:,}" for size in test.sizes[:: 1 if test.confusion else -1])
        verdict = "above chance" if significance.is_found else "may be chance"
        if significance.is_found and one.confounders:
            verdict = f"confounded by {one.confounders[0].column}"
        pairs = "within sites" if is_within_sites(one) else "over all sites"
        auc = headline_auc(one)
        rows.append(
            [title_of(column, one), counts, auc, pairs, significance.p, significance.q, verdict]
        )
    counted = "By class" if results.data.classes else "With/without"
    caption = "Each outcome's AUC, with its 95% interval, and its test against chance."
    return Table(["Outcome", counted, "AUC", "AUC is taken", "p", "q", "Verdict"], rows, caption)


def further_scores(results: OutcomesResults) -> Table:
    """Returns the other scores, and leaves out any that no outcome has."""
    columns: dict[str, Callable[[OfOneModel], Estimate]] = {
        "AUC over all sites": lambda one: estimate(one, "auc"),
        "Sensitivity": lambda one: estimate(one, "sensitivity"),
        "Specificity": lambda one: estimate(one, "specificity"),
        "Weighted kappa": lambda one: estimate(one, "kappa"),
        "Gain over training alone": _over_alone,
        "What the image adds to the covariates": _over_covariates,
    }
    outcomes = ranked(results)
    cells = {title: [score(one) for _, one in outcomes] for title, score in columns.items()}
    kept = {title: c for title, c in cells.items() if any(e.value is not None for e in c)}
    titles = [title_of(column, one) for column, one in outcomes]
    rows = list(map(list, zip(titles, *kept.values(), strict=True)))
    return Table(["Outcome", *kept], rows, "Further scores, with 95% intervals.")


def subgroups(results: OutcomesResults) -> Table:
    rows = [
        [title_of(column, one), f"{name}: {value}", scored.test.images, estimate(scored, "auc")]
        for column, one in ranked(results)
        for name, values in one.subgroups.items()
        for value, scored in values.items()
    ]
    header = ["Outcome", "Subgroup", f"{results.data.noun.title()}s", "AUC"]
    return Table(header, rows, "The AUC in each subgroup, with its 95% interval.")


def _over_alone(one: OfOneModel) -> Estimate:
    within = isinstance(one, RunResults) and one.baselines and one.baselines.within_sites
    return measured(within.gain, signed=True) if within else _NONE


def _over_covariates(one: OfOneModel) -> Estimate:
    without = isinstance(one, RunResults) and one.covariates
    return auc_gain(without.covariates_alone)[0] if without else _NONE

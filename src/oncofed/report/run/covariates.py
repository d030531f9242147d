"""The report's section on covariates: the image alone, the covariates alone, and both."""

from oncofed.base.wording import listed
from oncofed.data.columns.covariates import listed_covariates
from oncofed.metrics.heterogeneity import TESTED
from oncofed.report.scores import NAMES, WITH_INTERVALS, auc_gain, estimate, gain, measured
from oncofed.report.table import Table
from oncofed.runs.results.common import CommonResults
from oncofed.runs.results.model import Baseline, RunResults, WithoutEach


def named(results: CommonResults) -> str:
    """Lists the covariates, such as "age, sex and location". It is empty without any."""
    return listed(c.column for c in listed_covariates(results.settings.get("covariate", [])))


def table(results: RunResults, without: WithoutEach) -> Table:
    others = without.image_alone, without.covariates_alone
    rows = [
        [
            NAMES[name],
            *(estimate(model, name) for model in (*others, results)),
            *(gain(model, name) for model in others),
        ]
        for name in (*TESTED, "brier")
    ]
    within = [model.auc_within_sites for model in others if model.auc_within_sites]
    if len(within) == 2:
        aucs = map(measured, (*(pair.theirs for pair in within), within[0].ours))
        rows.append(["AUC within sites", *aucs, *(auc_gain(model)[0] for model in others)])
    header = [
        "Score",
        "Image alone",
        "Covariates alone",
        "Both",
        "Gain from covariates",
        "Gain from the image",
    ]
    return Table(header, rows, f"The image, {named(results)}, and both{WITH_INTERVALS}")


def finding(results: RunResults, without: WithoutEach) -> str:
    def effect(what: str, baseline: Baseline) -> str:
        gap, where = auc_gain(baseline)
        verb = {1: "clearly raises", 0: "shows no clear effect on", -1: "clearly lowers"}[gap.sign]
        return f"Adding {what} {verb} the AUC{where}."

    return " ".join(
        [
            effect(f"{named(results)} to the image", without.image_alone),
            effect("the image to the covariates", without.covariates_alone),
        ]
    )

"""A report's part on covariates: the image alone, the covariates alone, and both."""

from oncofed.base.wording import listed
from oncofed.data.covariates import listed_covariates
from oncofed.metrics.heterogeneity import TESTED
from oncofed.report.run.tables import NAMES, WITH_INTERVALS, estimate, gain
from oncofed.report.table import Table
from oncofed.runs.results.model import OfOneModel, RunResults, WithoutEach


def named(results: OfOneModel) -> str:
    """Such as "age, sex and location"; empty without any."""
    return listed(each.column for each in listed_covariates(results.settings.get("covariate", [])))


def table(results: RunResults, without: WithoutEach) -> Table:
    others = without.image_alone, without.covariates_alone
    rows = [
        [
            NAMES[name],
            *(estimate(own, name) for own in (*others, results)),
            *(gain(own, name) for own in others),
        ]
        for name in (*TESTED, "brier")
    ]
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
    def effect(what: str, sign: int) -> str:
        verb = {1: "clearly raises", 0: "shows no clear effect on", -1: "clearly lowers"}[sign]
        return f"Adding {what} {verb} the AUC."

    return " ".join(
        [
            effect(f"{named(results)} to the image", gain(without.image_alone, "auc").sign),
            effect("the image to the covariates", gain(without.covariates_alone, "auc").sign),
        ]
    )

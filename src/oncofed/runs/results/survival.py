"""The results of a model of survival: a run's, or an evaluation's."""

from typing import Any, Literal

from pydantic import Field

from oncofed.base.formats import Record
from oncofed.data.account import SplitCounts
from oncofed.metrics.records import Interval, Measured
from oncofed.runs.results.one_model import OneModel, score_rows


class SurvivalScores(Record):
    """The scores on the test images. One that the patients leave undefined is None."""

    c_index: float | None = Field(description="Harrell's, on pairs of images from one site.")
    c_index_pooled: float | None = Field(
        None, description="On all pairs. It flatters, since sites differ in how patients fare."
    )
    auc_at_horizon: float | None = Field(
        None,
        description="On pairs from one site. Under ε, a few hundred patients often leave it lost "
        "in the noise.",
    )
    images: int
    groups: int = Field(description="Patients, each joined with any copies of their images.")
    events: int = Field(description="Those patients who had the event.")

    @property
    def sizes(self) -> list[int]:
        """The patients without the event, and those with it."""
        return [self.groups - self.events, self.events]


class SurvivalIntervals(Record):
    """A 95% interval for each score, as [low, high]."""

    c_index: Interval
    c_index_pooled: Interval = None
    auc_at_horizon: Interval = None


class SurvivalScored(Record):
    """One model's test scores, and their intervals."""

    test: SurvivalScores
    intervals: SurvivalIntervals

    def measured(self, score: str) -> Measured:
        return Measured(value=getattr(self.test, score), interval=getattr(self.intervals, score))

    @property
    def by_name(self) -> dict[str, Measured]:
        return {score: self.measured(score) for score in SurvivalIntervals.model_fields}


class SurvivalSite(SurvivalScored):
    """One site's images, and the scores on its test images. `cancer` counts those with events."""

    counts: SplitCounts


class CurvePoint(Record):
    """The end of one span of a life table."""

    time: float
    at_risk: float = Field(description="The patients who were followed beyond it.")
    survival: Measured = Field(description="The share without the event by then.")


class RiskBand(Record):
    """Test patients of similar predicted risk, and how they had fared by the horizon."""

    patients: int
    events: int = Field(description="At any time.")
    predicted: float | None = Field(description="Their mean risk.")
    observed: Measured = Field(description="The share with the event, allowing for censoring.")


class RiskGroup(RiskBand):
    """The test patients at low risk, or those at high risk."""

    curve: list[CurvePoint]


class Rival(Record):
    """Another model's c-index within sites, and this model's less that, with a paired interval."""

    c_index: Measured
    gain: Measured


class SurvivalConfounder(Record):
    """A column of the table that explains much of the c-index."""

    column: str
    alone: float | None = Field(description="The c-index of knowing only the column, if known.")
    within: Measured = Field(description="The model's, on pairs that agree in the column too.")


class SurvivalTest(SurvivalScored):
    """All that the test patients say of a model."""

    sites: dict[str, SurvivalSite]
    risk_groups: dict[Literal["low", "high"], RiskGroup]
    hazard_ratio: Measured = Field(
        description="Of the high group over the low one, at the same site. A private study at real "
        "sites has Peto's estimate, which mixes the sites and so may overstate it."
    )
    adjusted_hazard_ratios: dict[str, Measured] = Field(
        {}, description="Of the image's own risk group and of the covariates, in one Cox model."
    )
    calibration: list[RiskBand] = Field(description="From the lowest risks up.")
    calibration_slope: Measured | None = Field(
        None, description="It should be 1. Below 1, the stated risks are too far apart."
    )
    rivals: dict[str, Rival] = Field(
        {}, description="Of alone, pooled, image-alone and covariates-alone."
    )
    site_only_c_index: float | None = Field(None, description="Of the site's name, on all pairs.")
    subgroups: dict[str, dict[str, SurvivalScored]] = Field({}, description="By column and value.")
    confounders: list[SurvivalConfounder] = Field([], description="The strongest first.")
    folds: list[SurvivalScored] = Field([], description="Of a simulation's folds, in order.")


class SurvivalResults(SurvivalTest, OneModel):
    """The results of `train`, `evaluate` or a real federation, where the outcome is survival."""

    kind: Literal["train", "federation", "evaluate"]
    threshold: float = Field(description="The least risk of the high group.")
    alarms: list[str] = Field(description="The warnings that put the scores in doubt.")
    not_reached: list[str] = Field([], description="Real sites that lack a score or the model.")
    checks_inputs: bool = Field(
        False, description="The model withholds its call on an image unlike those of training."
    )
    models: dict[str, str] = Field({}, description="Whom each of a run's model files is for.")
    weights_licence: str = "Not recorded."
    withdrawals: list[str] = Field([], description="Which models hold a former member's data.")
    seconds: float | None = None
    folder: str = Field("", description="Of an evaluation.")
    model_digest: str | None = Field(None, description="Of the model file that it scored.")
    study: str | None = Field(None, description="Its name at the real sites that tested it.")

    def table_rows(self) -> list[dict[str, Any]]:
        sites = self.sites.items() if self.scores_each_site else ()
        together = self.by_name | {"hazard_ratio": self.hazard_ratio}
        return score_rows(together, {name: site.by_name for name, site in sites})

    @property
    def is_from_sums(self) -> bool:
        return self.kind == "federation" or self.study is not None

    @property
    def is_one_private_fit(self) -> bool:
        is_private = bool(self.settings.get("epsilon")) and self.kind != "train"
        return self.is_cross_validated and is_private

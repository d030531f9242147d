"""The results of one model: a run's, or an evaluation's."""

from typing import Literal

from pydantic import Field

from oncofed.base.formats import Record
from oncofed.data.account import SplitCounts
from oncofed.federation.coordinator.history import RoundRecord
from oncofed.metrics.records import Intervals, Scored, ScoreValues
from oncofed.runs.results.common import CommonResults


class SiteScores(Scored):
    """One site's images, and the scores on its test images."""

    counts: SplitCounts


class TestSummary(Scored):
    """One model on all test images, and on each site's."""

    sites: dict[str, SiteScores]
    site_only_auc: float | None = Field(description="What knowing only the site would give.")
    within_site_auc: float | None = Field(description="On pairs of images from the same site.")
    alarms: list[str] = Field(description="The warnings that put the scores in doubt.")
    histogram: list[tuple[float, int, int]] | None = Field(
        None, description="Of a real federation: a probability, and images without and with cancer."
    )


class Case(Record):
    """A picture in the report: one of the most confident calls."""

    label: int
    predicted: int
    probability: float
    name: str
    file: str


class SubgroupTest(Record):
    """Whether one score differs between one column's subgroups."""

    p: float | None = Field(description="Corrected for all such tests of the run (Bonferroni).")
    compared: list[str] = Field(description="The subgroups that had enough patients.")


class ModelResults(TestSummary, CommonResults):
    threshold: float = Field(description="Cancer is called at or above this probability.")
    patients: Scored | None = Field(None, description="By patient, where patients are known.")
    subgroups: dict[str, dict[str, Scored]] = Field({}, description="By column and value.")
    subgroup_tests: dict[str, dict[str, SubgroupTest]] = Field(
        {}, description="By column and score."
    )
    cases: list[Case] = Field([])


class EvaluationResults(ModelResults):
    """The results of `oncofed evaluate`, and of a real site's own test images."""

    kind: Literal["evaluate"]
    folder: str


class LastRound(Scored):
    """The last round's model, whether or not it was kept."""

    round: int


class Baseline(Scored):
    """A model trained without federation. A gain is the federation's score less this one's."""

    gain: ScoreValues
    gain_intervals: Intervals


class PooledBaseline(Baseline):
    """A model trained on every site's images in one place."""

    sites: dict[str, Baseline]


class Baselines(Record):
    """Each site trained alone, and all data pooled."""

    alone: dict[str, Baseline]
    pooled: PooledBaseline


class RunResults(ModelResults):
    """The results of `oncofed train`, and of a real federation."""

    kind: Literal["train", "federation"]
    selected_round: int
    stopped_early: bool
    last_round: LastRound
    history: list[RoundRecord]
    averaged_model: Scored | None = Field(description="Under FedBN, the model for new sites.")
    baselines: Baselines | None
    inflated: Scored | None = Field(description="Also on training images, to repeat a study.")
    models: dict[str, str] = Field(description="Whom each model file is for.")
    weights_licence: str = "Not recorded."
    device: str | None = None
    arithmetic: str | None = None
    not_reached: list[str] = Field([], description="Real sites that lack a score or the model.")
    seconds: float


OfOneModel = RunResults | EvaluationResults

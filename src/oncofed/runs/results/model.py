"""The results of one model: a run's, or an evaluation's."""

from collections.abc import Sequence
from typing import Any, Literal, Self, TypedDict

from pydantic import Field

from oncofed.base.formats import Record
from oncofed.data.account import SplitCounts
from oncofed.federation.coordinator.history import RoundRecord
from oncofed.federation.recipe import RULES, RecipeRules
from oncofed.metrics.records import (
    CalibrationLine,
    Interval,
    Intervals,
    Measured,
    OperatingPoint,
    PredictiveValues,
    Scored,
    ScoreValues,
)
from oncofed.metrics.shortcuts import has_some_skill
from oncofed.runs.results.one_model import OneModel, Privacy, score_rows


class SiteScores(Scored):
    """One site's images, and the scores on its test images.

    `cancer` counts the positive class, whatever the outcome is. At real sites under secure
    aggregation or ε, the scores are empty.
    """

    counts: SplitCounts


class ClassScores(Scored):
    """One named class against the rest, as if it were cancer."""

    histogram: list[tuple[float, int, int]] | None = Field(None, description="Of real sites.")
    calibration: CalibrationLine | None = None


class TestSummary(Scored):
    """One model on all test images, and on each site's."""

    sites: dict[str, SiteScores]
    classes: dict[str, ClassScores] = Field({}, description="If named. `test` has their means.")
    site_only_auc: float | None = Field(description="What knowing only the site would give.")
    within_site_auc: float | None = Field(
        description="On pairs of images from the same site. A private study at real sites has it "
        "only with --baselines or --folds sites."
    )
    within_site_interval: Interval = Field(None, description="Where that AUC is the headline.")
    alarms: list[str] = Field(description="The warnings that put the scores in doubt.")
    histogram: list[tuple[float, int, int]] | None = Field(
        None,
        description="Of a real federation: a probability, and images without and with cancer. "
        "Each bin has five patients or more, unless the counts are noisy.",
    )

    @property
    def histograms(self) -> list[list[tuple[float, int, int]]]:
        """A real test's histogram of cancer, or of each named class against the rest."""
        parts: list[ClassScores | TestSummary] = [*self.classes.values()] or [self]
        return [part.histogram or [] for part in parts]

    def with_histograms(self, histograms: Sequence[Sequence[tuple[float, int, int]]]) -> Self:
        if not self.classes:
            return self.model_copy(update={"histogram": histograms[0]})
        pairs = zip(self.classes.items(), histograms, strict=True)
        classes = {name: c.model_copy(update={"histogram": h}) for (name, c), h in pairs}
        return self.model_copy(update={"classes": classes})

    def with_only_test_counts(self) -> Self:
        """Drops the other splits' counts, where every image is tested."""
        sites = {
            name: site.model_copy(update={"counts": {"test": site.counts["test"]}})
            for name, site in self.sites.items()
        }
        return self.model_copy(update={"sites": sites})

    @property
    def leads_within_sites(self) -> bool:
        """Whether the headline is the AUC within sites, since the site predicts the label."""
        return has_some_skill(self.site_only_auc) and self.within_site_auc is not None

    @property
    def headline(self) -> Measured:
        """The AUC to lead with: within sites, if a model could gain by recognising the site."""
        if self.leads_within_sites:
            return Measured(value=self.within_site_auc, interval=self.within_site_interval)
        return Measured(value=self.test.auc, interval=self.intervals.auc)


class Case(Record):
    """A picture in the report: one of the most confident calls."""

    label: int
    predicted: int
    probability: float
    name: str
    file: str


class SubgroupTest(Record):
    """Whether one score differs between one column's subgroups.

    The test is Cochran's Q. A real federation has only sums, so its test is an analysis of variance
    on their resamples, and its subgroups' AUCs rest on 64 bins.
    """

    p: float | None = Field(description="Corrected for all such tests of the run (Bonferroni).")
    compared: list[str] = Field(
        description="The subgroups with ten patients or more of each class that the score reads. "
        "(blank) and (other) are never compared."
    )


class UnitScores(Scored):
    """The scores of breasts, exams or slides. Its `images` counts those."""

    columns: list[str]
    pooling: str
    threshold: float | None = Field(description="From validation. Under ε it is the images' own.")


class Marks(Record):
    """How often the lesion finder's first mark lies in a box, on the test images that have any."""

    images: int
    hits: int
    patients: int
    share: Measured = Field(description="Its interval counts each patient as one trial.")


class Confounder(Record):
    """A column of the table that explains much of the AUC."""

    column: str
    alone: float = Field(description="The AUC of knowing only the column.")
    within: Measured = Field(description="The model's AUC on pairs that agree in the column.")


class Subtype(Record):
    """The test images of one of the classes that were pooled into cancer."""

    images: int
    patients: int
    sensitivity: Measured = Field(description="Its interval counts each patient as one trial.")


class ModelResults(TestSummary, OneModel):
    threshold: float | None = Field(
        description="Cancer is called at or above this probability. Null for named classes."
    )
    thresholds: dict[str, float] = Field(
        {}, description="Of named classes: the call is the one that is most times its own."
    )
    patients: Scored | None = Field(
        None,
        description="By patient, where patients are known. A patient has cancer if any image has, "
        "and is scored by the most suspicious one. Named classes take the mean probabilities.",
    )
    units: UnitScores | None = None
    marks: Marks | None = None
    operating_points: list[OperatingPoint] = Field([])
    calibration: CalibrationLine | None = None
    at_prevalence: list[PredictiveValues] = Field([], description="One for each --prevalence.")
    subgroups: dict[str, dict[str, Scored]] = Field({}, description="By column and value.")
    subgroup_tests: dict[str, dict[str, SubgroupTest]] = Field(
        {}, description="By column and score."
    )
    within_site_kappa: float | None = Field(
        None,
        description="Of ordered classes at several sites: kappa against each site's own chance "
        "agreement. Real sites under secure aggregation or ε lack it.",
    )
    confounders: list[Confounder] = Field([], description="The strongest first.")
    subtypes: dict[str, Subtype] = Field(
        {},
        description="By name, if cancer pools several classes of five test patients or more. A "
        "real federation has them only in its sites' own reports.",
    )
    cases: list[Case] = Field([], description="The pictures in the report.")

    def table_rows(self) -> list[dict[str, Any]]:
        within = Measured(value=self.within_site_auc, interval=self.within_site_interval)
        headline = {"within_site_auc" if self.leads_within_sites else "auc": self.headline}
        sites = self.sites.items() if self.scores_each_site else ()
        together = headline | self.by_name | {"within_site_auc": within}
        return score_rows(together, {name: site.by_name for name, site in sites})


class LastRound(Scored):
    """The last round's model, whether or not it was kept."""

    round: int


class Gain(Record):
    """One model's scores less another's, with paired intervals."""

    gain: ScoreValues
    gain_intervals: Intervals


class AucWithinSites(Record):
    """Two models' AUCs on pairs of images from one site, and the first less the second."""

    ours: Measured
    theirs: Measured
    gain: Measured


class Baseline(Gain, Scored):
    """A model trained without federation. A gain is the federation's score less this one's."""

    auc_within_sites: AucWithinSites | None = Field(None, description="If there are several.")


class PooledBaseline(Baseline):
    """A model trained on every site's images in one place."""

    sites: dict[str, Baseline]


class AgainstAlone(Record):
    """The AUC on pairs of images from one site, over all the sites that also trained alone."""

    alone: Measured
    federated: Measured
    gain: Measured


class Baselines(Record):
    """Each site trained alone, and all data pooled."""

    alone: dict[str, Baseline] = Field(description="Under masks or ε, in real sites' own reports.")
    pooled: PooledBaseline | None = Field(description="Only a simulation can pool the data.")
    within_sites: AgainstAlone | None = None


class PersonalScores(Scored):
    """One site's test images, under its personal head."""

    over_shared: Gain | None = Field(None, description="In a simulation: over the shared head.")
    over_alone: Gain | None = Field(None, description="With --baselines: over the site alone.")


class MeanOfSites(Record):
    """The mean of the sites' own AUCs, over those with both classes and every kind of model."""

    sites: list[str]
    shared: Measured
    personal: Measured
    over_shared: Measured
    alone: Measured | None = None
    over_alone: Measured | None = None


class WithinSites(Record):
    """The AUC on pairs of images from one site, under models that did and did not train there."""

    seen: Measured
    unseen: Measured
    change: Measured


class Seen(PooledBaseline):
    """The images of sites that were left out, under models that did train there."""

    within_sites: WithinSites


class WithoutEach(Record):
    """What the covariates add. A gain is the score with both, less this one's."""

    image_alone: Baseline
    covariates_alone: Baseline


class Fold(Scored):
    """One fold's model, on the images that it never saw."""

    fold: int
    folder: str = Field(description="Empty for real sites, whose folds are no runs of their own.")
    sites: list[str] = Field(description="Those that it left out, if it left sites out.")
    selected_round: int
    threshold: float | None


class FurtherScores(TypedDict, total=False):
    """The fields of `RunResults` that only some runs have."""

    marks: Marks | None
    patients: Scored | None
    units: UnitScores | None
    subgroups: dict[str, dict[str, Scored]]
    subgroup_tests: dict[str, dict[str, SubgroupTest]]
    baselines: Baselines | None
    inflated: Scored | None
    personal: dict[str, PersonalScores]
    mean_of_sites: MeanOfSites
    covariates: WithoutEach
    folds: list[Fold]
    seen: Seen
    privacy: Privacy
    device: str
    arithmetic: str
    withdrawals: list[str]


class EvaluationResults(ModelResults):
    """The results of `evaluate`, here or at real sites, and of a real site's own test images."""

    kind: Literal["evaluate"]
    folder: str
    model_digest: str | None = Field(None, description="Of the model file that was scored.")
    study: str | None = Field(None, description="Its name at the real sites that tested it.")
    not_reached: list[str] = Field([], description="Real sites that lack a score or the model.")
    alone: Baseline | None = Field(None, description="A real site's model of its own data alone.")
    own_heads: list[str] = Field([], description="The sites that their own heads scored.")

    @property
    def is_from_sums(self) -> bool:
        return self.study is not None

    @property
    def is_one_private_fit(self) -> bool:
        return self.is_cross_validated and bool(self.settings.get("epsilon"))


class RunResults(ModelResults):
    """The results of `oncofed train`, and of a real federation.

    A real federation's coordinator has no `patients`, `cohort`, `cases`, `device` or `arithmetic`.
    Test images that --min-class-images withholds are in no score by image, though a simulation's
    predictions.csv lists them. A simulation with folds withholds none from its scores.
    """

    kind: Literal["train", "federation"]
    selected_round: int = Field(description="The kept round. Round 0 is the model before any.")
    stopped_early: bool = Field(description="Whether --patience ended the rounds.")
    last_round: LastRound
    history: list[RoundRecord]
    averaged_model: Scored | None = Field(description="Under FedBN, the model for new sites.")
    baselines: Baselines | None
    inflated: Scored | None = Field(description="Also on training images, to repeat a study.")
    personal: dict[str, PersonalScores] = Field({}, description="By site.")
    mean_of_sites: MeanOfSites | None = Field(None, description="Beside `personal`.")
    covariates: WithoutEach | None = None
    folds: list[Fold] = Field(
        [], description="With any, the scores are theirs, and the rounds are the final model's."
    )
    seen: Seen | None = Field(
        None, description="Where sites were left out: the same images, in folds by patient."
    )
    checks_inputs: bool = Field(
        False, description="The model withholds its call on an image unlike those of training."
    )
    models: dict[str, str] = Field(description="Whom each model file is for.")
    weights_licence: str = "Not recorded."
    device: str | None = None
    arithmetic: str | None = None
    not_reached: list[str] = Field([], description="Real sites that lack a score or the model.")
    withdrawals: list[str] = Field([], description="Which models hold a former member's data.")
    seconds: float

    @property
    def headline(self) -> Measured:
        if self.seen and self.within_site_auc is not None:
            interval = self.seen.within_sites.unseen.interval
            return Measured(value=self.within_site_auc, interval=interval)
        return super().headline

    @property
    def rules(self) -> RecipeRules:
        return RULES[self.settings["recipe"]]

    @property
    def needed_a_clear_gain(self) -> bool:
        """Whether a round was kept only if it beat the solved head by more than luck would."""
        has_only_a_head = self.settings["frozen_stages"] == "all" and not self.data.bags
        is_solved = self.settings["head"] == "closed-form"
        return self.rules.needs_clear_gain and has_only_a_head and is_solved

    @property
    def kept_rounds(self) -> list[int]:
        """The kept round of each model that was scored."""
        return [fold.selected_round for fold in self.folds] or [self.selected_round]

    @property
    def is_from_sums(self) -> bool:
        return self.kind == "federation"

    @property
    def is_one_private_fit(self) -> bool:
        """Whether it is a real, private cross-validation, which has one fit and no validation."""
        return self.is_cross_validated and self.has_noisy_scores


OfOneModel = RunResults | EvaluationResults

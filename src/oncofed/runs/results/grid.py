"""The results of many runs: a comparison's, or a search's."""

from typing import Any, Literal

from pydantic import Field

from oncofed.base.formats import Record
from oncofed.data.account import DealtSite, SplitCounts
from oncofed.metrics.records import Interval, ValidationScores
from oncofed.runs.results.common import CommonResults

Row = dict[str, Any]  # of a table whose columns depend on the grid's axes
Coordinates = dict[str, str]  # what sets a condition or an arm apart, such as its method


class MeanScore(Record):
    """A score over seeds. The interval allows for the luck of seeds and of test patients."""

    mean: float | None
    deviation: float | None
    interval: Interval
    seeds: int


class Gap(MeanScore):
    """A paired difference. The interval and p are corrected for the number of pairs."""

    p: float | None


class Difference(Gap):
    """One arm less another, by their places among the condition's arms."""

    arms: tuple[int, int]


class CurvePoint(ValidationScores):
    """One round of one run."""

    round: int
    is_kept: bool


class Arm(Record):
    """One of the things compared, over all seeds."""

    arm: Coordinates
    runs: list[str] = Field(description="Their folders.")
    kept: dict[str, MeanScore]
    compared: dict[str, MeanScore] = Field(description="The last rounds', if any run kept round 0.")
    curves: list[list[CurvePoint]]


class Contest(Record):
    differences: list[Difference]
    best: int | None = Field(description="The arm with the best mean.")
    behind: list[int] = Field(description="The arms that are clearly behind it.")
    winner: int | None


class Condition(Contest):
    """Arms that share each seed's sites and splits, and so can be compared."""

    condition: Coordinates
    arms: list[Arm]
    kept_round_0: int = Field(description="How many of its runs did.")
    within_sites: bool = Field(False, description="Whether the differences are of scores there.")


class CountedSite(Record):
    """One site's images."""

    counts: SplitCounts


class SamplePicture(Record):
    """A training image in the report."""

    site: str
    label: int
    file: str


class Dealing(Record):
    """One way of dealing the data out to sites, as the first seed dealt it."""

    condition: Coordinates
    sites: dict[str, CountedSite]
    asked: dict[str, DealtSite] | None
    notes: list[str]
    pictures: list[SamplePicture]


class GridResults(CommonResults):
    rows: list[Row] = Field(
        alias="results",
        description="The rows of results.csv. The last round's scores are in last_auc and so on. "
        "Those by patient, by unit and of the pooled baseline are in patient_auc, unit_auc, "
        "pooled_auc and so on. seconds is the time of the rounds, and bytes_sent counts both ways.",
    )
    conditions: list[Condition] = Field([])
    scenarios: list[Dealing] = Field([])

    def table_rows(self) -> list[Row]:
        return self.rows


class ComparisonResults(GridResults):
    """The results of `oncofed compare`."""

    kind: Literal["compare"]


class Recommendation(Record):
    """A model's scheme with the least validation loss in the federation."""

    model: str
    scheme: str
    validation_loss: float


class TransferResults(GridResults):
    over_models: dict[str, dict[str, MeanScore]] = Field({}, description="By scheme and score.")
    combined_less: dict[str, Gap] = Field({}, description="The combined scheme less each other.")
    recommended: list[Recommendation] = Field([])


class TuningResults(TransferResults):
    """The results of `oncofed tune`."""

    kind: Literal["tune"]
    space: str
    trials: list[Row] = Field(
        description="The rows of trials.csv. A trial's state is complete, pruned or failed."
    )
    schemes: list[Row] = Field(
        description="The rows of schemes.csv, each with its study file. validation_loss and "
        "validation_f1 are blank for a scheme that was no trial."
    )

    def table_rows(self) -> list[Row]:
        """Returns the federations' runs; or the trials, of a search that trained no federation."""
        return self.rows or self.trials


class Plan(Record):
    """What a dry run returns."""

    kind: Literal["plan"]
    runs: list[Row]
    seconds: float

    def table_rows(self) -> list[Row]:
        return self.runs

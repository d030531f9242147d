"""Scores as results hold them. A score that the images leave undefined is None."""

from typing import Generic, Literal, TypeVar

from pydantic import Field

from oncofed.base.formats import Record

Interval = tuple[float, float] | None
_Value = TypeVar("_Value")


class _Scores(Record, Generic[_Value]):
    auc: _Value
    average_precision: _Value
    sensitivity: _Value
    specificity: _Value
    balanced_accuracy: _Value
    accuracy: _Value
    precision: _Value
    f1: _Value
    weighted_precision: _Value
    weighted_recall: _Value
    weighted_f1: _Value = Field(description="The mean of the classes' F1, weighted by their sizes.")
    loss: _Value
    npv: _Value | None = Field(None, description="The negative predictive value.")

    def __getitem__(self, score: str) -> _Value:
        return getattr(self, score)


class ValidationScores(_Scores[float | None]):
    """The scores on the validation images. The loss is before calibration."""

    selection_score: float | None = Field(
        alias="merit", description="What rounds are ranked by: a smoothed AUC within sites."
    )


class ScoreValues(_Scores[float | None]):
    """A number for each score."""

    brier: float | None


class Intervals(_Scores[Interval]):
    """A 95% interval for each score, as [low, high]."""

    brier: Interval
    kappa: Interval = None
    within_one: Interval = None


class TestScores(ScoreValues):
    """The scores on the test images, with the counts of right and wrong calls.

    Named classes have `confusion` in the place of the four counts, and macro scores. A class that
    a site or a subgroup lacks is left out of its macro scores.
    """

    tn: int = 0
    fp: int = 0
    fn: int = 0
    tp: int = 0
    confusion: list[list[int]] = Field(
        [], description="A row for each label and a column for each call, as in `data.classes`."
    )
    kappa: float | None = Field(None, description="Of ordered classes: quadratically weighted.")
    within_one: float | None = Field(
        None,
        description="Of ordered classes: the share of calls that are at most one step off. With "
        "few grades it is high even if the middle one is always called.",
    )
    noise_std: float = Field(0, description="Under ε at real sites: in each cell of `confusion`.")
    images: int
    groups: int = Field(description="Patients, each joined with any copies of their images.")

    @property
    def cancers(self) -> int:
        return self.tp + self.fn

    @property
    def others(self) -> int:
        return self.tn + self.fp

    @property
    def sizes(self) -> list[int]:
        """The images of each class, by label."""
        return list(map(sum, self.confusion)) or [self.others, self.cancers]


class Scored(Record):
    """One model's test scores, and their intervals."""

    test: TestScores
    intervals: Intervals

    @property
    def by_name(self) -> dict[str, "Measured"]:
        return {
            name: Measured(value=self.test[name], interval=ends) for name, ends in self.intervals
        }


class Measured(Record):
    """One number, with its 95% interval."""

    value: float | None
    interval: Interval

    @property
    def cells(self) -> dict[str, float | None]:
        low, high = self.interval or (None, None)
        return {"value": self.value, "low": low, "high": high}


class OperatingPoint(Measured):
    """Sensitivity where the test's ROC curve reaches a given specificity, or the reverse.

    It is the best point of the curve that reaches it, with no interpolation. A real federation
    gives it no interval, unless each patient has one image.
    """

    fixed: Literal["specificity", "sensitivity"]
    at: float


class CalibrationLine(Record):
    """How far the probabilities can be taken at their word: a slope of 1, and an intercept of 0.

    Classes that do not overlap have no slope. A real federation gives no intervals, unless each
    patient has one image.
    """

    slope: Measured
    intercept: Measured = Field(description="With the slope held at 1.")


class PredictiveValues(Record):
    """What the model's calls would be worth where cancer is so common."""

    prevalence: float
    ppv: Measured
    npv: Measured

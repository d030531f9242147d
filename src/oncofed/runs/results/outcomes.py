"""The results of several outcomes from one command."""

from typing import Annotated, Any, Literal

from pydantic import Field

from oncofed.base.formats import Record
from oncofed.runs.results.common import CommonResults
from oncofed.runs.results.model import OfOneModel

FALSE_DISCOVERY_RATE = 0.05


class Significance(Record):
    """Whether one outcome's headline AUC is above chance."""

    p: float = Field(description="Of that outcome by itself.")
    q: float = Field(description="The least false discovery rate at which it would be found.")

    @property
    def is_found(self) -> bool:
        return self.q <= FALSE_DISCOVERY_RATE


class OutcomesResults(CommonResults):
    """The results of a repeated --label-column. `data` is of the outcome with the most images."""

    kind: Literal["outcomes"]
    outcomes: dict[str, Annotated[OfOneModel, Field(discriminator="kind")]] = Field(
        description="By column: what that outcome's own metrics.json holds."
    )
    significance: dict[str, Significance] = Field(description="By column.")
    folders: dict[str, str] = Field(description="Each column's own, within this one.")
    alarms: list[str] = Field(description="The warnings that put the scores in doubt.")
    folder: str = Field("", description="Of an evaluation.")

    def table_rows(self) -> list[dict[str, Any]]:
        outcomes = self.outcomes.items()
        return [{"outcome": column} | row for column, one in outcomes for row in one.table_rows()]

    @property
    def first(self) -> OfOneModel:
        """The first outcome, whose settings all the others have too."""
        return next(iter(self.outcomes.values()))

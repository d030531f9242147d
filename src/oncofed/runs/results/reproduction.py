"""The results of `oncofed reproduce`."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from oncofed.runs.results.common import CommonResults
from oncofed.runs.results.grid import (
    ComparisonResults,
    Gap,
    GridResults,
    MeanScore,
    Row,
    TuningResults,
)

# The folders of the parts. Each of the last two holds a folder for each model.
METHODS, DEFAULT_RECIPE, SCHEMES, SEARCH = "methods", "default-recipe", "schemes", "search"


def _rows_of(parts: Mapping[str, GridResults]) -> list[Row]:
    return [{"part": place} | row for place, part in parts.items() for row in part.table_rows()]


class AggregationResults(CommonResults):
    """The results of `oncofed reproduce aggregation`. `data` is of its first part."""

    kind: Literal["aggregation"]
    parts: dict[str, ComparisonResults] = Field(description="By folder: its own metrics.json.")

    def table_rows(self) -> list[Row]:
        return _rows_of(self.parts)


class TransferStudyResults(CommonResults):
    """The results of `oncofed reproduce transfer`. `data` is of its first part."""

    kind: Literal["transfer"]
    parts: dict[str, TuningResults] = Field(description="By folder: its own metrics.json.")
    averaged: list[str] = Field(description="The models whose every run finished.")
    over_models: dict[str, MeanScore] = Field(description="Their held-out weighted F1, by scheme.")
    combined_less: dict[str, Gap] = Field(description="The combined scheme less each other.")

    def table_rows(self) -> list[Row]:
        return _rows_of(self.parts)

    def by_model(self, kind: str) -> dict[str, TuningResults]:
        """Returns the parts of one kind, which is SCHEMES or SEARCH."""
        places = (place.split("/") for place in self.parts)
        return {model: self.parts[f"{of}/{model}"] for of, model in places if of == kind}

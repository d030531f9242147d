"""What `tune` asks of its first half, whether that searches for the optima or is given them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from oncofed.base.formats import Stored
from oncofed.experiments.tune.schemes import Scheme
from oncofed.experiments.workers import Workers
from oncofed.runs import folder as files
from oncofed.runs.partition import Partition
from oncofed.runs.results.grid import Row
from oncofed.study.grids import Rule

Estimate = Callable[..., float]  # the seconds of a partition, for some `runs`


@dataclass(frozen=True)
class SearchResult:
    schemes: list[Scheme]  # model by model, each with the same names in the same order
    trials: list[Row]
    warnings: list[str]


class Optima(Protocol):
    """A source of each DATA's best settings: a search, or a table."""

    space: str  # what is searched, in words
    dealt: Partition  # the data, for the report
    mark: Stored  # what the folder must remember, to refuse other settings later
    rules: tuple[Rule, ...]  # the schemes beside each DATA's own
    has_work: bool
    can_transfer: bool
    schemes_per_model: dict[str, int]
    known_schemes: list[Scheme]  # before `find` is called; a search knows none
    warnings: list[str]

    def plan(self, seconds: Estimate) -> list[Row]:
        """Lists the work that `find` has to do, as rows of a dry run."""

    def find(self, workers: Workers) -> SearchResult:
        """Returns the schemes, after running any trials that are missing."""


def holds_trials(folder: files.RunFolder) -> bool:
    return any(folder.path.glob(f"{files.SEARCH}/*/*/*"))

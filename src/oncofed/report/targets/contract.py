"""All that reports and the terminal say or draw differently for each kind of outcome."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oncofed.data.account import DataAccount
from oncofed.metrics.records import Scored, TestScores
from oncofed.report.curves import OneVsRest
from oncofed.report.table import Table
from oncofed.runs.results.model import Case, OfOneModel, RunResults
from oncofed.targets.contract import Target

CORRECTED_HEADS = (
    "Each site also fitted a ridge regression to the shared head's errors on its own training and "
    "validation patients. It added that to the shared head if the marginal likelihood favoured it, "
    "unless its validation clearly said otherwise. It then calibrated that head on its validation "
    "patients, each scored by a regression that was fitted without them."
)


@dataclass(frozen=True)
class TargetReport(ABC):
    """One kind of outcome's part of a report."""

    target: Target

    template: ClassVar[str]  # the macros that write its parts of report.html
    score_titles: ClassVar[Mapping[str, str]]
    own_scores: ClassVar[Sequence[str]] = ()  # that lead its tables, and that other kinds lack

    @property
    @abstractmethod
    def score_meanings(self) -> Mapping[str, str]:
        """What each score means, in a few words."""

    @property
    @abstractmethod
    def cards(self) -> list[tuple[str, str]]:
        """The three scores at the top of the report, with their titles."""

    # Phrases

    closed_form: ClassVar[str]  # "the head was solved by ..."
    scores_prefix: ClassVar[str] = ""  # before a list of scores

    @property
    @abstractmethod
    def distribution(self) -> str:
        """Completes "the sites differ in their ..."."""

    @property
    @abstractmethod
    def task(self) -> str:
        """Completes "it tells ... better than chance"."""

    @abstractmethod
    def ranking(self, which: str) -> str:
        """Completes "Given one image ... 80% of the time". which: as ", both from one site"."""

    @property
    @abstractmethod
    def probability_of(self) -> str:
        """Completes "a probability of ..."."""

    @abstractmethod
    def definition(self, data: DataAccount) -> str:
        """Returns a sentence on what the data's labels were taken to mean."""

    @abstractmethod
    def intended_use(self, noun: str) -> str:
        """Completes "Research on telling ..."."""

    @abstractmethod
    def achievements(self, test: TestScores, noun: str) -> list[str]:
        """Returns what the model did on the test, such as "found 8 of 9 cancer images"."""

    @abstractmethod
    def composition(self, totals: Sequence[int]) -> str:
        """Returns what follows "We used 90 images", given each label's total."""

    def positives(self, sizes: Sequence[int], template: str) -> str:
        """Fills in the number of positive examples. It is empty if no label is the positive one."""
        return ""

    @abstractmethod
    def rule(self, results: OfOneModel) -> str:
        """Says how the probabilities become a call."""

    @abstractmethod
    def decision_methods(self, results: RunResults, unit: str) -> list[str]:
        """Returns the methods' sentences on calibration and calls. unit: what a unit shares."""

    @abstractmethod
    def reported_scores(self, results: OfOneModel) -> str:
        """Completes "We report ..."."""

    @abstractmethod
    def is_calibrated(self, results: RunResults) -> bool:
        """Says whether the run calibrated its probabilities."""

    @abstractmethod
    def case_title(self, case: Case) -> str:
        """Returns the heading under which a picture of a confident call is shown."""

    def grid_cautions(self) -> list[str]:
        """Returns what the reader of a comparison must know about its scores."""
        return []

    # Tables

    lacking_columns: ClassVar[Sequence[str]] = ()  # of the shared tables, which it cannot fill

    @property
    def count_headings(self) -> Sequence[str]:
        """The headings of the columns after the number of examples."""
        return ()

    def counts(self, test: TestScores) -> list[int]:
        """Returns the cells under `count_headings`."""
        return []

    @property
    @abstractmethod
    def cohort_columns(self) -> dict[str, int]:
        """The labels that the cohort's table counts, by their headings."""

    @abstractmethod
    def tables(self, results: OfOneModel, one_vs_rest: Sequence[OneVsRest]) -> dict[str, Table]:
        """Returns the tables that only this kind of outcome has."""

    @abstractmethod
    def terminal_tables(
        self, results: OfOneModel, rows: Sequence[tuple[str, Scored]]
    ) -> list[Table]:
        """Returns the short tables that end a command. rows: each site's name and scores."""

    # Figures

    @property
    @abstractmethod
    def legend(self) -> list[tuple[str, str]]:
        """Each label's title and colour."""

    def bar_note(self, counts: np.ndarray) -> str:
        """Returns the note beside a site's bar, given each label's count."""
        return f"{counts.sum():,}"

    @abstractmethod
    def figures(self, results: OfOneModel, one_vs_rest: Sequence[OneVsRest]) -> dict[str, Figure]:
        """Plots the test's confusion matrix, and those curves that its examples allow."""

    @abstractmethod
    def confusion_counts(self, scores: Mapping[str, Any]) -> np.ndarray:
        """Returns the confusion matrix as it is drawn, with a row for each label."""

    @abstractmethod
    def draw_confusion_panel(self, axes: Axes, counts: np.ndarray) -> None:
        """Draws one of a comparison's small confusion matrices."""

    @property
    @abstractmethod
    def panels_in_a_row(self) -> int:
        """How many of those fit across the page."""

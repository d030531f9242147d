"""What a report says of ordered classes, beyond what it says of any named ones."""

from collections.abc import Sequence

import numpy as np

from oncofed.base.wording import counted
from oncofed.data.account import DataAccount
from oncofed.metrics.records import Scored, TestScores
from oncofed.report.scores import estimate, heading_of
from oncofed.report.table import Table
from oncofed.report.targets.classes import ClassesReport
from oncofed.runs.results.model import OfOneModel

_TITLES = {"kappa": "Weighted kappa", "within_one": "Within one step"}
_MEANINGS = {
    "kappa": "Agreement beyond chance, where a call two steps off is four times as wrong",
    "within_one": "Calls at most one class off; always calling the middle does well too",
}


class OrderedReport(ClassesReport):
    """The report of a study whose classes are steps on a scale."""

    closed_form = (
        "shrunken linear discriminant analysis with the classes' means evenly spaced along one "
        "direction, allowing for each site's offset"
    )
    divisor = "its share in training, which is raised towards the ends of the scale"
    own_scores = tuple(_TITLES)
    score_titles = _TITLES | ClassesReport.score_titles
    score_meanings = _MEANINGS | ClassesReport.score_meanings

    @property
    def cards(self) -> list[tuple[str, str]]:
        return [
            ("kappa", "Weighted kappa: 0 is chance"),
            ("within_one", "At most one class off: guessing scores high too"),
            super().cards[-1],
        ]

    def definition(self, data: DataAccount) -> str:
        return f"Classes{self._of_column}, from the lowest up: {', '.join(data.classes)}."

    def rule(self, results: OfOneModel) -> str:
        if len(set(results.thresholds.values())) == 1:
            return super().rule(results)
        return (
            "Each class's probability is divided by its share in training, and the class with the "
            "highest result is called. The ends of the scale need stronger evidence than that."
        )

    def achievements(self, test: TestScores, noun: str) -> list[str]:
        if not test.images:
            return []
        exact = f"named the right {self.target.outcome.column or 'class'} for"
        return [f"{exact} {np.trace(test.confusion):,} of {counted(test.images, noun)}"]

    def reported_scores(self, results: OfOneModel) -> str:
        ordinal = "quadratically weighted kappa, the share of calls within one step"
        return f"{ordinal}, {super().reported_scores(results)}"

    def terminal_tables(
        self, results: OfOneModel, rows: Sequence[tuple[str, Scored]]
    ) -> list[Table]:
        names = *self.own_scores, "auc"
        cells = [
            [site, scored.test.images, *(estimate(scored, name) for name in names)]
            for site, scored in rows
        ]
        header = ["Site", heading_of(results), *(self.score_titles[name] for name in names)]
        return [Table(header, cells), *super().terminal_tables(results, rows)[1:]]

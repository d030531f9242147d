"""What a report says of a yes-or-no outcome."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oncofed.base.wording import counted
from oncofed.data.account import DataAccount
from oncofed.metrics.heterogeneity import TESTED
from oncofed.metrics.records import Scored, TestScores
from oncofed.report import curves
from oncofed.report.curves import OneVsRest, Question
from oncofed.report.figures import BLUE, ORANGE, confusion_figure, draw_confusion_cells, shortened
from oncofed.report.scores import NAMES, estimate, meanings_for
from oncofed.report.table import Table
from oncofed.report.targets.contract import CORRECTED_HEADS, TargetReport
from oncofed.report.targets.net_benefit import decision_curve, decision_table
from oncofed.runs.results.model import Case, OfOneModel, RunResults

_CELLS = ("tp", "fn"), ("fp", "tn")
_CELL_NAMES = ("found", "missed"), ("false alarms", "cleared")


class BinaryReport(TargetReport):
    """The report of a study that tells cancer, or another finding, from everything else."""

    template = "targets/binary.html"
    score_titles = NAMES
    closed_form = "class-balanced ridge regression"

    @property
    def name(self) -> str:
        """What is to be found, such as "cancer" or "TP53 = mutant"."""
        return self.target.outcome_in_words

    @property
    def case(self) -> str:
        """The word for a positive example."""
        return "case" if self.target.outcome.name else "cancer"

    @property
    def titles(self) -> tuple[str, str]:
        """Of the two labels, short enough for a plot."""
        name = self.target.outcome.name
        return ("Others", f" {shortened(name)}") if name else ("Not cancer", "Cancer")

    @property
    def score_meanings(self) -> dict[str, str]:
        return meanings_for(self.case)

    @property
    def cards(self) -> list[tuple[str, str]]:
        return [
            ("sensitivity", f"Sensitivity: {self.case}s found"),
            ("specificity", "Specificity: others cleared"),
            ("auc", "AUC: 0.5 is chance"),
        ]

    @property
    def distribution(self) -> str:
        return f"rate of {self.name}" if self.target.outcome.name else "cancer rate"

    @property
    def task(self) -> str:
        return f"{self.name} from the rest"

    def ranking(self, which: str) -> str:
        first = "first" if self.target.outcome.name else "cancer"
        return f"with {self.name} and one without{which}, the model ranks the {first} higher"

    @property
    def probability_of(self) -> str:
        return self.name

    @property
    def count_headings(self) -> Sequence[str]:
        return (f"{self.case.title()}s",)

    def definition(self, data: DataAccount) -> str:
        if data.outcome.name:
            return f"A case is one with {self.name}."
        cancers = [name for name, label in data.class_names.items() if label]
        return f"Classes counted as cancer: {', '.join(cancers) or 'nothing'}."

    def intended_use(self, noun: str) -> str:
        return f"{noun}s with {self.name} from {noun}s without"

    def achievements(self, test: TestScores, noun: str) -> list[str]:
        parts = []
        if test.cancers:
            cases = f"{counted(test.cancers, noun)} with {self.name}"
            cases = cases if self.target.outcome.name else counted(test.cancers, f"cancer {noun}")
            parts.append(f"found {test.tp:,} of {cases}")
        if test.others:
            parts.append(f"cleared {test.tn:,} of {counted(test.others, noun)} without {self.name}")
        return parts

    def composition(self, totals: Sequence[int]) -> str:
        return f", {totals[1]:,} of them with {self.name},"

    def positives(self, sizes: Sequence[int], template: str) -> str:
        return template.format(f"{sizes[1]:,}") + f" with {self.name}"

    def rule(self, results: OfOneModel) -> str:
        called = self.target.outcome.name or "Cancer"
        return f"{called} is called at a probability of {results.threshold:.3g} or more."

    def decision_methods(self, results: RunResults, unit: str) -> list[str]:
        settings, noun = results.settings, results.data.noun
        if target := settings["target_sensitivity"]:
            rule = f"set on the validation {noun}s for a sensitivity of {target:g}"
        elif target := settings["target_specificity"]:
            rule = f"set on the validation {noun}s for a specificity of {target:g}"
        elif settings["threshold"] == "half":
            rule = "0.5"
        elif results.is_one_private_fit:
            rule = "the one that weighs both classes alike"
        else:
            rule = f"moved towards equal sensitivity and specificity on the validation {noun}s"
        calibrated = (
            f"calibrated on the validation {noun}s by Platt scaling"
            if self.is_calibrated(results)
            else "not calibrated"
        )
        sentences = [f"Probabilities were {calibrated}, and the threshold was {rule}."]
        if results.personal and results.rules.corrects_shared_head:
            sentences.append(CORRECTED_HEADS)
        elif results.personal:
            sentences.append(
                "Each site also mixed the shared head with a ridge head fitted to its own training "
                f"{noun}s, and chose the mix, the calibration and the threshold on its own "
                f"validation {noun}s."
            )
        if results.units:
            kind, _, count = results.units.pooling.partition("-")
            how = {"mean": "mean", "max": "highest"}.get(kind, f"mean of the {count} highest")
            cut = "the same threshold" if results.privacy else "a threshold chosen likewise"
            sentences.append(
                f"{results.data.input.title()}s of the same {unit} were also scored as one unit, "
                f"by the {how} of their probabilities, with {cut}."
            )
        return sentences

    def reported_scores(self, results: OfOneModel) -> str:
        further = "" if results.has_noisy_scores else ", calibration and net benefit"
        return f"discrimination{further} per {results.data.noun}"

    def is_calibrated(self, results: RunResults) -> bool:
        return results.settings["calibrate"] and not results.is_one_private_fit

    def case_title(self, case: Case) -> str:
        cases = f"{self.case.title()}s"
        titles = ("Cleared", "False alarms"), (f"{cases} missed", f"{cases} found")
        return titles[case.label][case.predicted]

    def counts(self, test: TestScores) -> list[int]:
        return [test.cancers]

    @property
    def cohort_columns(self) -> dict[str, int]:
        return {f"With {self.name}": 1}

    def tables(self, results: OfOneModel, one_vs_rest: Sequence[OneVsRest]) -> dict[str, Table]:
        if not _has_net_benefit(results):
            return {}
        return {"decision-curve": decision_table(*one_vs_rest[0])}

    def terminal_tables(
        self, results: OfOneModel, rows: Sequence[tuple[str, Scored]]
    ) -> list[Table]:
        cells = [
            [site, f"{scored.test.cancers}/{scored.test.images}"]
            + [estimate(scored, name) for name in TESTED]
            for site, scored in rows
        ]
        heading = self.target.outcome.name or "Cancer"
        return [Table(["Site", f"{heading}/all", *(NAMES[name] for name in TESTED)], cells)]

    @property
    def legend(self) -> list[tuple[str, str]]:
        return list(zip(self.titles, (BLUE, ORANGE), strict=True))

    def bar_note(self, counts: np.ndarray) -> str:
        total = counts.sum()
        word = "cases" if self.target.outcome.name else "cancer"
        return f"{total:,}, {counts[1] / total:.0%} {word}" if total else "0"

    def figures(self, results: OfOneModel, one_vs_rest: Sequence[OneVsRest]) -> dict[str, Figure]:
        confusion, axes = confusion_figure(scale=1)
        _draw_confusion(axes, self.confusion_counts(dict(results.test)), self.titles, size=20)
        figures, is_exact = {"confusion": confusion}, not results.has_noisy_scores
        found = f"{self.case.title()}s found (sensitivity)"
        word = "positive" if self.target.outcome.name else "cancer"
        question = Question(self.titles[1], 0, results.test, *one_vs_rest[0])
        if question.has_curves:
            figures["roc"] = curves.roc(
                [question], "False alarms (1 − specificity)", found, with_areas=is_exact
            )
        if question.has_curves and is_exact:
            figures["precision-recall"] = curves.precision_recall(
                question, found, f"Right {word} calls (precision)"
            )
            figures["reliability"] = curves.reliability(
                [question], "Probability given", f"Share that were {word}"
            )
        if _has_net_benefit(results):
            figures["decision-curve"] = decision_curve(*one_vs_rest[0])
        return figures

    def confusion_counts(self, scores: Mapping[str, Any]) -> np.ndarray:
        return np.array([[scores[name] for name in row] for row in _CELLS])

    def draw_confusion_panel(self, axes: Axes, counts: np.ndarray) -> None:
        _draw_confusion(axes, counts, self.titles, size=10)
        axes.set_axis_off()  # the cells name themselves

    @property
    def panels_in_a_row(self) -> int:
        return 5


def _has_net_benefit(results: OfOneModel) -> bool:
    return results.test.auc is not None and not results.has_noisy_scores


def _draw_confusion(axes: Axes, counts: np.ndarray, titles: Sequence[str], size: float) -> None:
    """Draws the matrix with the positive label first. size: of the numbers, in points."""
    for row, column, share, write in draw_confusion_cells(axes, counts, gap=3):
        percentage = f" ({share:.0%})" if counts[row].any() and size > 12 else ""
        write(row + 0.5, f"{counts[row, column]:,}", size=size, weight="bold")
        write(row + 0.74, _CELL_NAMES[row][column] + percentage, size=6 + size / 7)
    axes.set_xticks([0.5, 1.5], titles[::-1])
    axes.set_yticks([0.5, 1.5], titles[::-1], rotation=90, va="center")

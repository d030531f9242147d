"""What a report says of cancer or not."""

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
from oncofed.report.figures import BLUE, ORANGE, confusion_figure, draw_confusion_cells
from oncofed.report.scores import MEANINGS, NAMES, estimate
from oncofed.report.table import Table
from oncofed.report.targets.contract import TargetReport
from oncofed.report.targets.net_benefit import decision_curve, decision_table
from oncofed.runs.results.model import Case, OfOneModel, RunResults

_CELLS = ("tp", "fn"), ("fp", "tn")
_CELL_NAMES = ("found", "missed"), ("false alarms", "cleared")
_CASE_TITLES = ("Cleared", "False alarms"), ("Cancers missed", "Cancers found")  # [label][call]
_SENSITIVITY = "Cancers found (sensitivity)"


class BinaryReport(TargetReport):
    """The report of a study that tells cancer from everything else."""

    template = "targets/binary.html"
    score_titles, score_meanings = NAMES, MEANINGS
    distribution = "cancer rate"
    task = "cancer from the rest"
    ranking = "with cancer and one without{}, the model ranks the cancer higher"
    probability_of = "cancer"
    closed_form = "class-balanced ridge regression"
    count_headings = ("Cancers",)

    def definition(self, data: DataAccount) -> str:
        cancers = [name for name, label in data.class_names.items() if label]
        return f"Classes counted as cancer: {', '.join(cancers) or 'nothing'}."

    def intended_use(self, noun: str) -> str:
        return f"{noun}s with cancer from {noun}s without"

    def achievements(self, test: TestScores, noun: str) -> list[str]:
        parts = []
        if test.cancers:
            parts.append(f"found {test.tp:,} of {counted(test.cancers, f'cancer {noun}')}")
        if test.others:
            parts.append(f"cleared {test.tn:,} of {counted(test.others, noun)} without cancer")
        return parts

    def composition(self, totals: Sequence[int]) -> str:
        return f", {totals[1]:,} of them with cancer,"

    def positives(self, sizes: Sequence[int], template: str) -> str:
        return template.format(f"{sizes[1]:,}") + " with cancer"

    def rule(self, results: OfOneModel) -> str:
        return f"Cancer is called at a probability of {results.threshold:.3g} or more."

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
        if results.personal:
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
        return _CASE_TITLES[case.label][case.predicted]

    def counts(self, test: TestScores) -> list[int]:
        return [test.cancers]

    @property
    def cohort_columns(self) -> dict[str, int]:
        return {"With cancer": 1}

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
        return [Table(["Site", "Cancer/all", *(NAMES[name] for name in TESTED)], cells)]

    @property
    def legend(self) -> list[tuple[str, str]]:
        return [("Not cancer", BLUE), ("Cancer", ORANGE)]

    def bar_note(self, counts: np.ndarray) -> str:
        total = counts.sum()
        return f"{total:,}, {counts[1] / total:.0%} cancer" if total else "0"

    def figures(self, results: OfOneModel, one_vs_rest: Sequence[OneVsRest]) -> dict[str, Figure]:
        confusion, axes = confusion_figure(scale=1)
        _draw_confusion(axes, self.confusion_counts(dict(results.test)), size=20)
        figures, is_exact = {"confusion": confusion}, not results.has_noisy_scores
        question = Question("Cancer", 0, results.test, *one_vs_rest[0])
        if question.has_curves:
            figures["roc"] = curves.roc(
                [question], "False alarms (1 − specificity)", _SENSITIVITY, with_areas=is_exact
            )
        if question.has_curves and is_exact:
            figures["precision-recall"] = curves.precision_recall(
                question, _SENSITIVITY, "Right cancer calls (precision)"
            )
            figures["reliability"] = curves.reliability(
                [question], "Probability given", "Share that were cancer"
            )
        if _has_net_benefit(results):
            figures["decision-curve"] = decision_curve(*one_vs_rest[0])
        return figures

    def confusion_counts(self, scores: Mapping[str, Any]) -> np.ndarray:
        return np.array([[scores[name] for name in row] for row in _CELLS])

    def draw_confusion_panel(self, axes: Axes, counts: np.ndarray) -> None:
        _draw_confusion(axes, counts, size=10)
        axes.set_axis_off()  # the cells name themselves

    @property
    def panels_in_a_row(self) -> int:
        return 5


def _has_net_benefit(results: OfOneModel) -> bool:
    return results.test.auc is not None and not results.has_noisy_scores


def _draw_confusion(axes: Axes, counts: np.ndarray, size: float) -> None:
    """Draws the matrix with cancer first. size: of the numbers, in points."""
    for row, column, share, write in draw_confusion_cells(axes, counts, gap=3):
        percentage = f" ({share:.0%})" if counts[row].any() and size > 12 else ""
        write(row + 0.5, f"{counts[row, column]:,}", size=size, weight="bold")
        write(row + 0.74, _CELL_NAMES[row][column] + percentage, size=6 + size / 7)
    axes.set_xticks([0.5, 1.5], ["Cancer", "Not cancer"])
    axes.set_yticks([0.5, 1.5], ["Cancer", "Not cancer"], rotation=90, va="center")

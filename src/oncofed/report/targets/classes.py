"""What a report says of named classes: each one's scores and curves, and the confusions."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oncofed.base.wording import counted, listed
from oncofed.data.account import DataAccount
from oncofed.metrics.heterogeneity import TESTED
from oncofed.metrics.records import Scored, TestScores
from oncofed.report import curves
from oncofed.report.curves import OneVsRest, Question
from oncofed.report.figures import (
    SLANTED,
    confusion_figure,
    draw_confusion_cells,
    shortened,
    style_of,
)
from oncofed.report.scores import NAMES, WITH_INTERVALS, estimate, heading_of, meanings_for, slope
from oncofed.report.table import Table
from oncofed.report.targets.contract import CORRECTED_HEADS, TargetReport
from oncofed.runs.results.model import Case, OfOneModel, RunResults

_TITLES = {
    "auc": "Macro AUC",
    "sensitivity": "Macro sensitivity",
    "specificity": "Macro specificity",
    "precision": "Macro precision",
    "f1": "Macro F1",
    "average_precision": "Macro average precision",
    "brier": "Macro Brier score",
    "npv": "Macro negative predictive value",
}
_MEANINGS = {
    "auc": "How often a class's examples outrank the rest; 0.5 is chance",
    "sensitivity": "A class's examples that were found",
    "specificity": "The rest that were not taken for it",
    "balanced_accuracy": "Equals the macro sensitivity",
    "accuracy": "Calls that were right; flatters when a class is rare",
    "precision": "Calls of a class that were right, at these shares",
    "npv": "Examples not taken for a class that were indeed not of it",
    "weighted_precision": "Over the classes, by their sizes",
    "weighted_recall": "Over the classes; equals accuracy",
    "weighted_f1": "Over the classes, by their sizes",
}


class ClassesReport(TargetReport):
    """The report of a study that tells several named classes apart."""

    template = "targets/classes.html"
    score_titles, score_meanings = NAMES | _TITLES, meanings_for("case") | _MEANINGS
    distribution = "shares of the classes"
    task = "the classes apart"
    probability_of = "each class"
    closed_form = "shrunken linear discriminant analysis that allowed for each site's offset"
    scores_prefix = "Macro scores: "
    lacking_columns = ("Threshold", "Calibration slope")
    divisor: ClassVar[str] = "its share in training"  # of a class's probability, in making a call

    @property
    def cards(self) -> list[tuple[str, str]]:
        return [
            ("balanced_accuracy", f"Balanced accuracy: {1 / self.target.n_outputs:.2g} is chance"),
            ("f1", "Macro F1"),
            ("auc", "Macro AUC: 0.5 is chance"),
        ]

    @property
    def _of_column(self) -> str:
        return f" of {self.target.outcome.column}" if self.target.outcome.column else ""

    def ranking(self, which: str) -> str:
        return (
            f"of a class and one of another{which}, the model ranks the first higher for that class"
        )

    def definition(self, data: DataAccount) -> str:
        return f"Classes{self._of_column} told apart: {', '.join(data.classes)}."

    def intended_use(self, noun: str) -> str:
        return f"{noun}s of {listed(self.target.classes)} apart"

    def achievements(self, test: TestScores, noun: str) -> list[str]:
        if not test.images:
            return []
        right = np.trace(test.confusion)
        return [f"named the right class for {right:,} of {counted(test.images, noun)}"]

    def composition(self, totals: Sequence[int]) -> str:
        return f" ({listed(map('{:,} {}'.format, totals, self.target.classes))})"

    def commonest_error(self, results: OfOneModel) -> str:
        classes = self.target.classes
        errors = np.array(results.test.confusion) * (1 - np.eye(len(classes), dtype=int))
        if not errors.any():
            return ""
        label, call = (classes[place] for place in divmod(int(errors.argmax()), len(errors)))
        count = counted(int(errors.max()), results.data.noun)
        about = ", by noisy counts" if results.has_noisy_scores else ""
        return f"The commonest error is that a true {label} is called {call}: {count}{about}."

    def rule(self, results: OfOneModel) -> str:
        if len(set(results.thresholds.values())) == 1:
            return "The call is the likeliest class."
        shares = listed(f"{name} {share:.0%}" for name, share in results.thresholds.items())
        shares += ", by noisy counts" * results.has_noisy_scores
        return (
            f"So that a rare class is not passed over, each class's probability is divided by "
            f"{self.divisor} ({shares}). The class with the highest result is called."
        )

    def decision_methods(self, results: RunResults, unit: str) -> list[str]:
        calibrated = (
            "calibrated on validation by temperature scaling"
            if self.is_calibrated(results)
            else "not calibrated"
        )
        call = (
            "likeliest class"
            if results.settings["threshold"] == "half"
            else f"class with the highest ratio of its probability to {self.divisor}"
        )
        sentences = [f"Probabilities were {calibrated}, and the call was the {call}."]
        if results.personal and results.rules.corrects_shared_head:
            sentences.append(CORRECTED_HEADS)
        elif results.personal:
            sentences.append(
                "Each site also mixed the shared head with one fitted to its own training data, "
                "and chose the mix and the calibration on its own validation data."
            )
        if results.units:
            sentences.append(
                f"Those of the same {unit} were also scored as one unit, by their mean "
                "probabilities and their commonest call."
            )
        return sentences

    def reported_scores(self, results: OfOneModel) -> str:
        noun = results.data.noun
        return f"each class against the rest per {noun}, and the means over classes (macro scores)"

    def is_calibrated(self, results: RunResults) -> bool:
        return results.settings["calibrate"] and not results.privacy

    def case_title(self, case: Case) -> str:
        outcome = "found" if case.predicted == case.label else "taken for another class"
        return f"{self.target.classes[case.label]}, {outcome}"

    def grid_cautions(self) -> list[str]:
        count = self.target.n_outputs
        return [f"These are macro scores: means over the {count} classes, each against the rest."]

    @property
    def cohort_columns(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.target.classes)}

    def tables(self, results: OfOneModel, one_vs_rest: Sequence[OneVsRest]) -> dict[str, Table]:
        scores, classes = _each_class(results, (*TESTED, "precision", "f1")), results.classes
        slopes = (slope(scored.calibration) for scored in classes.values())
        rows = [[*row, slope] for row, slope in zip(scores.rows, slopes, strict=True)]
        return {
            "classes": Table([*scores.header, "Calibration slope"], rows, scores.caption),
            "confusion": Table(
                ["Label", *(f"Called {name}" for name in classes)],
                [[name, *row] for name, row in zip(classes, results.test.confusion, strict=True)],
                f"The confusion matrix, in {results.data.noun}s.",
            ),
        }

    def terminal_tables(
        self, results: OfOneModel, rows: Sequence[tuple[str, Scored]]
    ) -> list[Table]:
        names = "auc", "balanced_accuracy"
        cells = [
            [site, scored.test.images, *(estimate(scored, name) for name in names)]
            for site, scored in rows
        ]
        header = ["Site", heading_of(results), *(self.score_titles[name] for name in names)]
        return [Table(header, cells), _each_class(results, TESTED)]

    @property
    def legend(self) -> list[tuple[str, str]]:
        classes = enumerate(self.target.classes)
        return [(f" {shortened(name)}", style_of(label)["color"]) for label, name in classes]

    def figures(self, results: OfOneModel, one_vs_rest: Sequence[OneVsRest]) -> dict[str, Figure]:
        count = self.target.n_outputs
        confusion, axes = confusion_figure(scale=max(1, (count / 6) ** 0.7))
        self._draw_confusion(axes, np.array(results.test.confusion), np.clip(50 / count, 7, 16))
        figures, is_exact = {"confusion": confusion}, not results.has_noisy_scores
        questions = [
            Question(name, label, scored.test, *one_vs_rest[label])
            for label, (name, scored) in enumerate(results.classes.items())
        ]
        if questions := [question for question in questions if question.has_curves]:
            titles = "Others taken for it (1 − specificity)", "A class found (sensitivity)"
            figures["roc"] = curves.roc(questions, *titles, with_areas=is_exact)
        if questions and is_exact:
            titles = "Probability given to a class", "Share that were of it"
            figures["reliability"] = curves.reliability(questions, *titles)
        return figures

    def confusion_counts(self, scores: Mapping[str, Any]) -> np.ndarray:
        return np.array(scores["confusion"])

    def draw_confusion_panel(self, axes: Axes, counts: np.ndarray) -> None:
        self._draw_confusion(axes, counts, size=8)

    @property
    def panels_in_a_row(self) -> int:
        return 3 if self.target.n_outputs < 7 else 1

    def _draw_confusion(self, axes: Axes, counts: np.ndarray, size: float) -> None:
        """Draws the matrix. size: of the numbers, in points."""
        for row, column, _, write in draw_confusion_cells(axes, counts, gap=1.5):
            write(row + 0.5, f"{counts[row, column]:,}", size=size, va="center")
        names = list(map(shortened, self.target.classes))
        places, slant = np.arange(len(names)) + 0.5, SLANTED if sum(map(len, names)) > 24 else {}
        axes.set_xticks(places, names, size=min(size, 9), **slant)
        axes.set_yticks(places, names, size=min(size, 9))


def _each_class(results: OfOneModel, score_names: Sequence[str]) -> Table:
    rows = [
        [name, scored.test.sizes[1], *(estimate(scored, score) for score in score_names)]
        for name, scored in results.classes.items()
    ]
    header = ["Class", heading_of(results), *(NAMES[score] for score in score_names)]
    return Table(header, rows, f"Each class against the rest{WITH_INTERVALS}")

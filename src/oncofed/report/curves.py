"""The curves of yes-or-no questions: cancer or not, or each named class against the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oncofed.metrics.intervals import exact_interval
from oncofed.metrics.records import TestScores
from oncofed.metrics.scores import ranked
from oncofed.report.figures import BLUE, GREY, ORANGE, SQUARE, shortened, style_of

OneVsRest = tuple[np.ndarray, np.ndarray]  # one question's labels, of 0 and 1, and probabilities
_MOST_IN_A_LEGEND = 10


@dataclass(frozen=True)
class Question:
    """One yes-or-no question, with its test examples and their scores."""

    name: str
    series: int  # which chooses its colour and marker
    test: TestScores
    labels: np.ndarray
    probabilities: np.ndarray

    @property
    def has_curves(self) -> bool:
        """Whether it has the examples of both labels that a curve needs."""
        return self.test.auc is not None and 0 < self.labels.sum() < len(self.labels)

    def false_and_true_positives(self) -> list[np.ndarray]:
        """Counts both at each threshold, from the highest down."""
        weights = np.ones(len(self.labels))
        return [counts.cumsum() for counts in ranked(self.labels, self.probabilities, weights)]


def roc(questions: Sequence[Question], xlabel: str, ylabel: str, *, with_areas: bool) -> Figure:
    """Plots each question's ROC curve, with a mark where the model's own calls lie.

    with_areas: false under noise, where the AUC allows for the noise and the curve does not.
    """
    figure, axes = _unit_square(xlabel, ylabel)
    _draw_diagonal(axes)
    for question in questions:
        test, style = question.test, style_of(question.series)
        rates = (np.r_[0, counts / counts[-1]] for counts in question.false_and_true_positives())
        axes.plot(*rates, color=style["color"], lw=1.5)
        area = f": {test.auc:.3f}" if with_areas else ""
        label = f" {shortened(question.name)}{area}"  # Matplotlib hides one that starts with _
        axes.plot(test.fp / test.others, test.tp / test.cancers, ls="none", label=label, **style)
    if len(questions) <= _MOST_IN_A_LEGEND:
        axes.legend(loc="lower right", title="AUC" if with_areas else None)
    return figure


def reliability(questions: Sequence[Question], xlabel: str, ylabel: str) -> Figure:
    """Plots the share of positives against the mean probability, in five equal bins.

    A single question's points get intervals. Those of several would hide each other.
    """
    figure, axes = _unit_square(xlabel, ylabel)
    _draw_diagonal(axes)
    for question in questions:
        bins = np.minimum((question.probabilities * 5).astype(int), 4)
        sums = [np.bincount(bins, w, 5) for w in (question.probabilities, question.labels, None)]
        summed, positives, sizes = (column[sums[-1] > 0] for column in sums)
        share, (low, high) = positives / sizes, exact_interval(positives, sizes)
        errors = [share - low, high - share] if len(questions) == 1 else None
        style = style_of(question.series)
        axes.errorbar(summed / sizes, share, errors, lw=1.2, ms=5, elinewidth=0.8, **style)
    return figure


def precision_recall(question: Question, xlabel: str, ylabel: str) -> Figure:
    test, (others, positives) = question.test, question.false_and_true_positives()
    figure, axes = _unit_square(xlabel, ylabel)
    precision = positives / (positives + others)
    curve = np.r_[0, positives / positives[-1]], np.r_[precision[0], precision]
    label = f"Average precision {test.average_precision:.3f}"
    axes.step(*curve, where="pre", color=BLUE, lw=2, label=label)
    if test.precision is not None:
        axes.plot(test.tp / test.cancers, test.precision, "o", color=ORANGE, label="Threshold")
    axes.axhline(precision[-1], ls="--", color=GREY, lw=1, label="Chance")
    axes.legend(loc="best")
    return figure


def _unit_square(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure(SQUARE)
    axes = figure.subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    return figure, axes


def _draw_diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], "--", color=GREY, lw=1)

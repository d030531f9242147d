"""The report's section on clinical use: other thresholds, other cancer rates, and net benefit."""

import numpy as np
from matplotlib.figure import Figure

from oncofed.metrics.operating import net_benefit
from oncofed.metrics.records import Measured
from oncofed.report.figures import BLUE, GREY, INK, WIDTH
from oncofed.report.run.tables import WITH_INTERVALS, measured
from oncofed.report.table import Table
from oncofed.runs.results.model import OfOneModel

_OTHER = {"specificity": "Sensitivity", "sensitivity": "Specificity"}


def table(results: OfOneModel) -> Table:
    rows: list[tuple[str, Measured, str]] = [
        (
            f"{_OTHER[point.fixed]} at {_percent(point.at)} {point.fixed}",
            point,
            f"Read off the ROC curve of the test {results.data.noun}s",
        )
        for point in results.operating_points
    ]
    if line := results.calibration:
        rows += [
            ("Calibration slope", line.slope, "1 is right; below it, the model is too sure"),
            ("Calibration intercept", line.intercept, "0 is right; below it, cancer is overrated"),
        ]
    for values in results.at_prevalence:
        where = f"predictive value at {_percent(values.prevalence)} cancer"
        rows += [
            (f"Positive {where}", values.ppv, "Cancer calls that would be right"),
            (f"Negative {where}", values.npv, "Other calls that would be right"),
        ]
    return Table(
        ["Score", "Test", "Meaning"],
        [[title, measured(score), meaning] for title, score, meaning in rows],
        f"Other operating points, and calibration{WITH_INTERVALS}",
    )


def decision_table(labels: np.ndarray, probabilities: np.ndarray) -> Table:
    thresholds = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5])
    columns = (benefits.tolist() for benefits in _net_benefits(labels, probabilities, thresholds))
    rows = [list(row) for row in zip(map(_percent, thresholds), *columns, strict=True)]
    return Table(
        ["Risk threshold", "By the model", "On every image"], rows, "Net benefit of acting."
    )


def decision_curve(labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    rate = labels.mean()
    thresholds = np.linspace(0, np.clip(3 * rate, 0.1, 0.9), 200)
    model, everyone = _net_benefits(labels, probabilities, thresholds)
    figure = Figure((WIDTH, 3.1))
    axes = figure.subplots()
    axes.plot(thresholds, model, color=BLUE, lw=2, label="Act by the model")
    axes.plot(thresholds, everyone, "--", color=GREY, label="Act on every image")
    axes.axhline(0, color=INK, lw=1, label="Act on none")
    axes.set(xlabel="Risk of cancer at which one would act", ylabel="Net benefit")
    axes.set(xlim=(0, thresholds[-1]), ylim=(-0.15 * rate, 1.05 * rate))
    axes.legend(loc="upper right")
    return figure


def _net_benefits(
    labels: np.ndarray, probabilities: np.ndarray, thresholds: np.ndarray
) -> list[np.ndarray]:
    """Returns the net benefit of acting by the model, and that of acting on every image."""
    return [net_benefit(labels, p, thresholds) for p in (probabilities, np.ones(len(labels)))]


def _percent(share: float) -> str:
    return f"{100 * share:.6g}%"

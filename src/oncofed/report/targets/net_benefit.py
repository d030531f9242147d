"""The decision curve (Vickers and Elkin, 2006): what acting by the model gains at each risk."""

import numpy as np
from matplotlib.figure import Figure

from oncofed.metrics.operating import net_benefit
from oncofed.report.figures import BLUE, GREY, INK, WIDTH
from oncofed.report.table import Table


def decision_table(labels: np.ndarray, probabilities: np.ndarray) -> Table:
    thresholds = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5])
    columns = (benefits.tolist() for benefits in _net_benefits(labels, probabilities, thresholds))
    rows = [list(row) for row in zip(map("{:.0%}".format, thresholds), *columns, strict=True)]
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
    axes.set(xlabel="Risk at which one would act", ylabel="Net benefit")
    axes.set(xlim=(0, thresholds[-1]), ylim=(-0.15 * rate, 1.05 * rate))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
    return figure


def _net_benefits(
    labels: np.ndarray, probabilities: np.ndarray, thresholds: np.ndarray
) -> list[np.ndarray]:
    """Returns the net benefit of acting by the model, and that of acting on every image."""
    return [net_benefit(labels, p, thresholds) for p in (probabilities, np.ones(len(labels)))]

"""The report's figures. They use no pyplot, and so no global state and no screen."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from oncofed.base.wording import printable
from oncofed.data.account import DataAccount
from oncofed.metrics.intervals import exact_interval
from oncofed.metrics.records import TestScores
from oncofed.metrics.scores import ranked
from oncofed.report.labels import target_of, totals_by_label
from oncofed.runs.results.grid import CountedSite
from oncofed.runs.results.model import OfOneModel, RunResults, SiteScores
from oncofed.targets.contract import Target

BLUE, ORANGE, GREY, INK = "#2a6f97", "#d1603d", "#8b949e", "#1f2933"
STYLE: Any = {
    "font.size": 10,
    "text.color": INK,
    "text.parse_math": False,  # a site's name is text, even with dollar signs
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "figure.constrained_layout.use": True,
    "svg.hashsalt": "oncofed",
    "pdf.fonttype": 42,
}
WIDTH, _SQUARE = 8.6, (4.2, 3.8)
# This is Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
_MOST_NAMED_SITES = 50
SLANTED: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
_CELLS = ("tp", "fn"), ("fp", "tn")
_CELL_NAMES = ("found", "missed"), ("false alarms", "cleared")


def style_of(series: int) -> dict[str, Any]:
    """Returns a series' colour and marker, which tell series apart in grey print too."""
    return {"color": _COLOURS[series % len(_COLOURS)], "marker": "os^Dv<>P"[series % 8]}


def shortened(name: str) -> str:
    return shown if len(shown := printable(name)) < 32 else f"{shown[:30]}…"


def figures_of(results: OfOneModel) -> dict[str, Figure]:
    """Returns the figures that do not depend on the target."""
    figures = {"sites": _sites(results)}
    if (
        isinstance(results, RunResults)
        and not results.privacy
        and (len(results.history) > 1 or results.selected_round)
    ):
        figures["learning"] = _learning(results)
    return figures


def figures_of_cancer(
    results: OfOneModel, labels: np.ndarray, probabilities: np.ndarray
) -> dict[str, Figure]:
    if not has_curves(results.test, labels):
        return {}
    figures = {"roc": _roc(results, labels, probabilities)}
    if not results.has_noisy_scores:
        figures["precision-recall"] = _precision_recall(results.test, labels, probabilities)
        figures["reliability"] = _reliability(results.test, labels, probabilities)
    return figures


def has_curves(test: TestScores, labels: np.ndarray) -> bool:
    """Says whether a yes-or-no question has the examples of both labels that a curve needs."""
    return test.auc is not None and 0 < labels.sum() < len(labels)


def _sites(results: OfOneModel) -> Figure:
    figure = Figure((WIDTH, 1.2 + 0.34 * min(len(results.sites), 30)))
    draw_sites(figure.subplots(), results.sites, results.data)
    return figure


def draw_sites(
    axes: Axes,
    sites: Mapping[str, SiteScores | CountedSite],
    data: DataAccount,
    extent: float = 1.27,
) -> None:
    """Draws each site's images by class. extent: the axis's length over the longest bar's."""
    names, places = list(map(shortened, sites)), np.arange(len(sites)) + 1
    counts = np.array([totals_by_label(site.counts.values()) for site in sites.values()])
    totals, classes = counts.sum(axis=1), data.classes
    legend = [
        (f" {shortened(name)}", style_of(label)["color"]) for label, name in enumerate(classes)
    ]
    legend = legend or [("Not cancer", BLUE), ("Cancer", ORANGE)]
    for label, (title, colour) in enumerate(legend):
        before = counts[:, :label].sum(axis=1)
        bars = axes.barh(places, counts[:, label], 0.65, left=before, color=colour, label=title)
    if len(names) <= _MOST_NAMED_SITES:
        notes = [
            f"{n:,}" if classes or not n else f"{n:,}, {c / n:.0%} cancer"
            for c, n in zip(counts[:, 1], totals, strict=True)
        ]
        axes.bar_label(bars, notes, padding=5, size=9)
        axes.set_yticks(places, names)
    else:
        axes.set_ylabel("Site, in the tables' order")
    axes.set(xlabel=f"{data.noun.title()}s", xlim=(0, extent * totals.max()))
    axes.set_ylim(len(names) + 0.6, 0.4)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, borderaxespad=0)


def _learning(results: RunResults) -> Figure:
    history = results.history
    rounds = [record.round for record in history]
    figure = Figure((WIDTH, 3.3))
    loss, quality = figure.subplots(1, 2)

    def draw(axes: Axes, values: list[float | None], label: str, colour: str) -> None:
        marker = "o" if len(rounds) < 40 else None
        axes.plot(rounds, np.array(values, float), marker=marker, ms=4, color=colour, label=label)

    draw(loss, [record.train_loss for record in history], "Training", GREY)
    draw(loss, [record.validation.loss for record in history], "Validation", BLUE)
    for name, colour in (("AUC", INK), ("Sensitivity", ORANGE), ("Specificity", BLUE)):
        draw(quality, [record.validation[name.lower()] for record in history], name, colour)
    loss.set(ylabel="Loss", ylim=(0, 1.1 * loss.get_ylim()[1]))
    quality.set(ylabel="Validation score", ylim=(-0.03, 1.03))
    for axes in (loss, quality):
        kept = "Round kept" if axes is loss else None
        axes.axvline(results.selected_round, color=GREY, ls=":", zorder=0, label=kept)
        axes.set(xlabel="Round", xlim=(rounds[0] - 0.3, rounds[-1] + 0.3))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, columnspacing=1
        )
    return figure


def unit_square(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure(_SQUARE)
    axes = figure.subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    return figure, axes


def draw_diagonal(axes: Axes, label: str | None = None) -> None:
    axes.plot([0, 1], [0, 1], "--", color=GREY, lw=1, label=label)


def _false_and_true_positives(labels: np.ndarray, probabilities: np.ndarray) -> list[np.ndarray]:
    """Counts both at each threshold, from the highest down."""
    return [counts.cumsum() for counts in ranked(labels, probabilities, np.ones(len(labels)))]


def roc_curve(labels: np.ndarray, probabilities: np.ndarray) -> list[np.ndarray]:
    """Returns the false and the true positive rates, from (0, 0) on."""
    return [np.r_[0, n / n[-1]] for n in _false_and_true_positives(labels, probabilities)]


def _roc(results: OfOneModel, labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    test = results.test
    # Under noise, the AUC allows for it and the curve does not.
    label = "Model" if results.has_noisy_scores else f"AUC {test.auc:.3f}"
    figure, axes = unit_square("False alarms (1 − specificity)", "Cancers found (sensitivity)")
    axes.plot(*roc_curve(labels, probabilities), color=BLUE, lw=2, label=label)
    axes.plot(test.fp / test.others, test.tp / test.cancers, "o", color=ORANGE, label="Threshold")
    draw_diagonal(axes, "Chance")
    axes.legend(loc="lower right")
    return figure


def _precision_recall(test: TestScores, labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    others, cancers = _false_and_true_positives(labels, probabilities)
    figure, axes = unit_square("Cancers found (sensitivity)", "Right cancer calls (precision)")
    precision = cancers / (cancers + others)
    curve = np.r_[0, cancers / cancers[-1]], np.r_[precision[0], precision]
    label = f"Average precision {test.average_precision:.3f}"
    axes.step(*curve, where="pre", color=BLUE, lw=2, label=label)
    if test.precision is not None:
        axes.plot(test.tp / test.cancers, test.precision, "o", color=ORANGE, label="Threshold")
    axes.axhline(precision[-1], ls="--", color=GREY, lw=1, label="Chance")
    axes.legend(loc="best")
    return figure


def reliability_bins(labels: np.ndarray, probabilities: np.ndarray) -> list[np.ndarray]:
    """Returns the mean probability, positives and size of each occupied bin, of five equal ones."""
    bins = np.minimum((probabilities * 5).astype(int), 4)
    sums = [np.bincount(bins, weights, 5) for weights in (probabilities, labels, None)]
    summed, positives, sizes = (column[sums[-1] > 0] for column in sums)
    return [summed / sizes, positives, sizes]


def _reliability(test: TestScores, labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    figure, axes = unit_square("Probability given", "Share that were cancer")
    means, cancers, images = reliability_bins(labels, probabilities)
    share, (low, high) = cancers / images, exact_interval(cancers, images)
    errors, label = [share - low, high - share], f"Brier score {test.brier:.3f}"
    axes.errorbar(means, share, errors, fmt="o-", color=BLUE, elinewidth=0.8, label=label)
    draw_diagonal(axes, "Perfect")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return figure


def draw_shaded_cells(
    axes: Axes, values: np.ndarray, lowest: float, highest: float, gap: float
) -> None:
    """Draws a matrix in blues, with its first row on top and no frame. gap: in points."""
    axes.pcolormesh(values, cmap="Blues", vmin=lowest, vmax=highest, edgecolors="white", lw=gap)
    axes.set_ylim(len(values), 0)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def confusion_counts(scores: Mapping[str, Any]) -> np.ndarray:
    """Returns the matrix that is drawn: a row for each label, and cancer first if it is one."""
    return np.array(scores.get("confusion") or [[scores[n] for n in row] for row in _CELLS])


def draw_confusion(axes: Axes, counts: np.ndarray, target: Target, size: float) -> None:
    """Draws `confusion_counts`, shaded by each row's shares. size: of the numbers, in points."""
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    draw_shaded_cells(axes, shares, -0.05, 1.2, gap=3 if target.has_threshold else 1.5)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else INK
        write = partial(axes.text, column + 0.5, ha="center", color=colour)
        if target.has_threshold:
            share = f" ({shares[row, column]:.0%})" if counts[row].any() and size > 12 else ""
            write(row + 0.5, f"{count:,}", size=size, weight="bold")
            write(row + 0.74, _CELL_NAMES[row][column] + share, size=6 + size / 7)
        else:
            write(row + 0.5, f"{count:,}", size=size, va="center")
    across: dict[str, Any] = {}
    if target.has_threshold:
        names = [name.capitalize() for name in reversed(target.label_names)]
        down: dict[str, Any] = {"rotation": 90, "va": "center"}
    else:
        names, down = list(map(shortened, target.label_names)), {"size": min(size, 9)}
        across = down | (SLANTED if sum(map(len, names)) > 24 else {})
    axes.set_xticks(np.arange(len(names)) + 0.5, names, **across)
    axes.set_yticks(np.arange(len(names)) + 0.5, names, **down)


def confusion(results: OfOneModel) -> Figure:
    target = target_of(results)
    scale = max(1, (target.n_outputs / 6) ** 0.7)
    axes = (figure := Figure((scale * _SQUARE[0], scale * _SQUARE[1]))).subplots()
    size = 20 if target.has_threshold else np.clip(50 / target.n_outputs, 7, 16)
    draw_confusion(axes, confusion_counts(dict(results.test)), target, size)
    axes.set(xlabel="The model's call", ylabel="The label")
    return figure

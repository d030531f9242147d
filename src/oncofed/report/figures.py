"""The report's figures. They use no pyplot, and so no global state and no screen."""

from collections.abc import Mapping, Sequence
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
from oncofed.runs.results.grid import CountedSite
from oncofed.runs.results.model import OfOneModel, RunResults, SiteScores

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
    figures = {"confusion": _confusion(results.test)}
    if results.test.auc is not None and 0 < labels.sum() < len(labels):
        others, cancers = (c.cumsum() for c in ranked(labels, probabilities, np.ones(len(labels))))
        figures["roc"] = _roc(results, others, cancers)
        if not results.has_noisy_scores:
            figures["precision-recall"] = _precision_recall(results.test, others, cancers)
            figures["reliability"] = _reliability(results.test, labels, probabilities)
    return figures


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
    counts = np.array([np.sum([c.by_label for c in s.counts.values()], 0) for s in sites.values()])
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
    axes.set(
        xlabel=f"{data.noun.title()}s",
        xlim=(0, extent * totals.max()),
        ylim=(len(names) + 0.6, 0.4),
    )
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


def _roc(results: OfOneModel, others: np.ndarray, cancers: np.ndarray) -> Figure:
    test = results.test
    # Under noise, the AUC allows for it and the curve does not.
    label = "Model" if results.has_noisy_scores else f"AUC {test.auc:.3f}"
    figure, axes = unit_square("False alarms (1 − specificity)", "Cancers found (sensitivity)")
    curve = np.r_[0, others / others[-1]], np.r_[0, cancers / cancers[-1]]
    axes.plot(*curve, color=BLUE, lw=2, label=label)
    axes.plot(test.fp / test.others, test.tp / test.cancers, "o", color=ORANGE, label="Threshold")
    axes.plot([0, 1], [0, 1], "--", color=GREY, lw=1, label="Chance")
    axes.legend(loc="lower right")
    return figure


def _precision_recall(test: TestScores, others: np.ndarray, cancers: np.ndarray) -> Figure:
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


def _reliability(test: TestScores, labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    figure, axes = unit_square("Probability given", "Share that were cancer")
    images, cancers, summed = reliability_bins(labels, probabilities)
    images, cancers, summed = (column[images > 0] for column in (images, cancers, summed))
    share = cancers / images
    low, high = exact_interval(cancers, images)
    label = f"Brier score {test.brier:.3f}"
    axes.errorbar(
        summed / images,
        share,
        [share - low, high - share],
        fmt="o-",
        color=BLUE,
        elinewidth=0.8,
        label=label,
    )
    axes.plot([0, 1], [0, 1], "--", color=GREY, lw=1, label="Perfect")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return figure


def draw_confusion(axes: Axes, cells: Sequence[int], size: float) -> None:
    """Draws the confusion matrix of cancer against the rest. cells: tp, fn, fp and tn."""
    counts = np.reshape(cells, (2, 2))
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    words = [["found", "missed"], ["false alarms", "cleared"]]
    axes.pcolormesh(shares, cmap="Blues", vmin=-0.05, vmax=1.2, edgecolors="white", lw=3)
    for (row, column), count in np.ndenumerate(counts):
        text: dict[str, Any] = {
            "ha": "center",
            "color": "white" if shares[row, column] > 0.6 else INK,
        }
        share = f" ({shares[row, column]:.0%})" if counts[row].any() and size > 12 else ""
        axes.text(column + 0.5, row + 0.5, f"{count:,}", size=size, weight="bold", **text)
        axes.text(column + 0.5, row + 0.74, words[row][column] + share, size=6 + size / 7, **text)


def draw_matrix(axes: Axes, counts: np.ndarray, names: Sequence[str], size: float) -> None:
    """Draws named classes' confusion matrix, shaded by each row's shares."""
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.pcolormesh(shares, cmap="Blues", vmin=-0.05, vmax=1.2, edgecolors="white", lw=1.5)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else INK
        axes.text(
            column + 0.5, row + 0.5, f"{count:,}", size=size, color=colour, ha="center", va="center"
        )
    middles, is_long = np.arange(len(names)) + 0.5, sum(map(len, names)) > 24
    slanted: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(middles, names, size=min(size, 9), **(slanted if is_long else {}))
    axes.set_yticks(middles, names, size=min(size, 9))
    axes.set_ylim(len(counts), 0)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _confusion(test: TestScores) -> Figure:
    figure = Figure(_SQUARE)
    draw_confusion(axes := figure.subplots(), (test.tp, test.fn, test.fp, test.tn), size=20)
    axes.set_xticks([0.5, 1.5], ["Cancer", "Not cancer"])
    axes.set_yticks([0.5, 1.5], ["Cancer", "Not cancer"], rotation=90, va="center")
    axes.set(xlabel="The model's call", ylabel="The label", ylim=(2, 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def reliability_bins(labels: np.ndarray, probabilities: np.ndarray) -> list[np.ndarray]:
    """Returns the images, positives and summed probability in each of five equal-width bins."""
    bins = np.minimum((probabilities * 5).astype(int), 4)
    return [np.bincount(bins, weights, 5) for weights in (None, labels, probabilities)]

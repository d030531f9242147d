"""The report's figures. They use no pyplot, and so no global state and no screen."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from oncofed.base.wording import printable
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
# Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
_MOST_NAMED_SITES = 30


def style_of(series: int) -> dict[str, Any]:
    """A colour and a marker, which tell series apart in grey print too."""
    return {"color": _COLOURS[series % len(_COLOURS)], "marker": "os^Dv<>P"[series % 8]}


def figures_of(
    results: OfOneModel, labels: np.ndarray, probabilities: np.ndarray
) -> dict[str, Figure]:
    figures = {"sites": _sites(results), "confusion": _confusion(results.test)}
    if isinstance(results, RunResults) and (len(results.history) > 1 or results.selected_round):
        figures["learning"] = _learning(results)
    if results.test.auc is not None:
        others, cancers = (c.cumsum() for c in ranked(labels, probabilities, np.ones(len(labels))))
        figures["roc"] = _roc(results.test, others, cancers)
        figures["precision-recall"] = _precision_recall(results.test, others, cancers)
        figures["reliability"] = _reliability(results.test, labels, probabilities)
    return figures


def _sites(results: OfOneModel) -> Figure:
    figure = Figure((WIDTH, 1.2 + 0.34 * min(len(results.sites), _MOST_NAMED_SITES)))
    draw_sites(figure.subplots(), results.sites)
    return figure


def draw_sites(
    axes: Axes, sites: Mapping[str, SiteScores | CountedSite], room: float = 1.27
) -> None:
    """Draws each site's images by class. room: the axis's length over the longest bar's."""
    names = [name if len(name) < 32 else f"{name[:30]}…" for name in map(printable, sites)]
    others, cancers = (
        np.array([sum(getattr(c, kind) for c in s.counts.values()) for s in sites.values()])
        for kind in ("not_cancer", "cancer")
    )
    places = np.arange(len(names)) + 1
    axes.barh(places, others, 0.65, color=BLUE, label="Not cancer")
    bars = axes.barh(places, cancers, 0.65, left=others, color=ORANGE, label="Cancer")
    if len(names) <= _MOST_NAMED_SITES:
        notes = [
            f"{n:,}, {c / n:.0%} cancer" for c, n in zip(cancers, others + cancers, strict=True)
        ]
        axes.bar_label(bars, notes, padding=5, size=9)
        axes.set_yticks(places, names)
    else:
        axes.set_ylabel("Site")
    axes.set(
        xlabel="Images", xlim=(0, room * (others + cancers).max()), ylim=(len(names) + 0.6, 0.4)
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)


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


def _unit_square(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(_SQUARE)
    axes = figure.subplots()
    axes.set(xlabel=across, ylabel=up, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    return figure, axes


def _roc(test: TestScores, others: np.ndarray, cancers: np.ndarray) -> Figure:
    figure, axes = _unit_square("False alarms (1 − specificity)", "Cancers found (sensitivity)")
    curve = np.r_[0, others / others[-1]], np.r_[0, cancers / cancers[-1]]
    axes.plot(*curve, color=BLUE, lw=2, label=f"AUC {test.auc:.3f}")
    axes.plot(test.fp / test.others, test.tp / test.cancers, "o", color=ORANGE, label="Threshold")
    axes.plot([0, 1], [0, 1], "--", color=GREY, lw=1, label="Chance")
    axes.legend(loc="lower right")
    return figure


def _precision_recall(test: TestScores, others: np.ndarray, cancers: np.ndarray) -> Figure:
    figure, axes = _unit_square("Cancers found (sensitivity)", "Right cancer calls (precision)")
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
    figure, axes = _unit_square("Probability given", "Share that were cancer")
    bins = np.minimum((probabilities * 5).astype(int), 4)
    images, cancers, given = (np.bincount(bins, w, 5) for w in (None, labels, probabilities))
    images, cancers, given = (column[images > 0] for column in (images, cancers, given))
    share = cancers / images
    low, high = exact_interval(cancers, images)
    label = f"Brier score {test.brier:.3f}"
    axes.errorbar(
        given / images,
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
    """Draws the counts tp, fn, fp and tn."""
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


def _confusion(test: TestScores) -> Figure:
    figure = Figure(_SQUARE)
    draw_confusion(axes := figure.subplots(), (test.tp, test.fn, test.fp, test.tn), size=20)
    axes.set_xticks([0.5, 1.5], ["Cancer", "Not cancer"])
    axes.set_yticks([0.5, 1.5], ["Cancer", "Not cancer"], rotation=90, va="center")
    axes.set(xlabel="The model's call", ylabel="The label", ylim=(2, 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure

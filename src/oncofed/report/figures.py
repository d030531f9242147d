"""The look that all figures share. None uses pyplot, and so none has global state or a screen."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oncofed.base.wording import printable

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
WIDTH, SQUARE = 8.6, (4.2, 3.8)
# This is Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
SLANTED: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}


class ConfusionCell(NamedTuple):
    row: int
    column: int
    share: float  # of its row
    write: Callable[..., object]  # takes a height and a text, and centres that in the cell


def style_of(series: int) -> dict[str, Any]:
    """Returns a series' colour and marker, which tell series apart in grey print too."""
    return {"color": _COLOURS[series % len(_COLOURS)], "marker": "os^Dv<>P"[series % 8]}


def shortened(name: str) -> str:
    return shown if len(shown := printable(name)) < 32 else f"{shown[:30]}…"


def draw_shaded_cells(
    axes: Axes, values: np.ndarray, lowest: float, highest: float, gap: float
) -> None:
    """Draws a matrix in blues, with its first row on top and no frame. gap: in points."""
    axes.pcolormesh(values, cmap="Blues", vmin=lowest, vmax=highest, edgecolors="white", lw=gap)
    axes.set_ylim(len(values), 0)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw_scores(axes: Axes, scores: np.ndarray, floor: float) -> None:
    """Draws a matrix of scores, each written in its cell. floor: the score that is drawn white."""
    draw_shaded_cells(axes, scores, floor, 1.1, gap=1.5)
    for (row, column), score in np.ndenumerate(scores):
        colour = "white" if (score - floor) / (1.1 - floor) > 0.58 else INK
        text = "–" if np.isnan(score) else f"{score:.2f}"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, size=8.5)


def confusion_figure(scale: float) -> tuple[Figure, Axes]:
    figure = Figure((scale * SQUARE[0], scale * SQUARE[1]))
    return figure, figure.add_subplot(xlabel="The model's call", ylabel="The label")


def draw_confusion_cells(axes: Axes, counts: np.ndarray, gap: float) -> Iterator[ConfusionCell]:
    """Shades a confusion matrix by each row's shares, and yields its cells for their labels."""
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    draw_shaded_cells(axes, shares, -0.05, 1.2, gap)
    for (row, column), share in np.ndenumerate(shares):
        colour = "white" if share > 0.6 else INK
        yield ConfusionCell(
            row, column, share, partial(axes.text, column + 0.5, ha="center", color=colour)
        )

"""The forest plot of a model's subgroups."""

from matplotlib.figure import Figure

from oncofed.metrics.heterogeneity import TESTED
from oncofed.report.figures import BLUE, GREY, WIDTH, shortened
from oncofed.report.run.tables import counts_of, names_for
from oncofed.runs.results.model import OfOneModel


def forest(results: OfOneModel) -> Figure:
    """Each subgroup's scores with their intervals, and the overall score as a line."""
    labels, shown = [], []
    for column, values in results.subgroups.items():
        labels.append(shortened(column))
        for value, own in values.items():
            shown.append((len(labels), own))
            labels.append(
                f"{shortened(value)} ({'/'.join(f'{n:,}' for n in counts_of(own)[::-1])})"
            )
    figure = Figure((WIDTH, 0.9 + 0.25 * len(labels)))
    panels = figure.subplots(1, len(TESTED), sharey=True)
    for axes, score in zip(panels, TESTED, strict=True):
        if (overall := results.test[score]) is not None:
            axes.axvline(overall, color=GREY, ls="--", lw=1)
        for place, own in shown:
            if (point := own.test[score]) is not None:
                axes.hlines(place, *(own.intervals[score] or (point, point)), color=BLUE, lw=1.5)
                axes.plot(point, place, "s", color=BLUE, ms=5)
        axes.set(
            title=names_for(results)[score], xlim=(-0.03, 1.03), ylim=(len(labels) - 0.4, -0.6)
        )
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "", "0.5", "", "1"])
        axes.tick_params(axis="y", length=0)
    of_values = {place for place, _ in shown}
    panels[0].set_yticks(range(len(labels)), labels, size=9)
    for place, label in enumerate(panels[0].get_yticklabels()):
        label.set_fontweight("normal" if place in of_values else "bold")
    return figure

"""The forest plot of a model's subgroups."""

from matplotlib.figure import Figure

from oncofed.metrics.heterogeneity import TESTED
from oncofed.report.figures import BLUE, GREY, WIDTH, shortened
from oncofed.report.run.tables import counts_of
from oncofed.report.targets import target_report
from oncofed.runs.results.model import OfOneModel


def forest(results: OfOneModel) -> Figure:
    """Plots each subgroup's scores with their intervals, and the overall score as a line."""
    labels, rows = [], []
    for column, values in results.subgroups.items():
        labels.append(shortened(column))
        for value, scored in values.items():
            rows.append((len(labels), scored))
            counts = "/".join(f"{count:,}" for count in counts_of(results, scored)[::-1])
            labels.append(f"{shortened(value)} ({counts})")
    figure = Figure((WIDTH, 0.9 + 0.25 * len(labels)))
    panels = figure.subplots(1, len(TESTED), sharey=True)
    for axes, score in zip(panels, TESTED, strict=True):
        if (overall := results.test[score]) is not None:
            axes.axvline(overall, color=GREY, ls="--", lw=1)
        for row, scored in rows:
            if (point := scored.test[score]) is not None:
                axes.hlines(row, *(scored.intervals[score] or (point, point)), color=BLUE, lw=1.5)
                axes.plot(point, row, "s", color=BLUE, ms=5)
        axes.set(
            title=target_report(results).score_titles[score],
            xlim=(-0.03, 1.03),
            ylim=(len(labels) - 0.4, -0.6),
        )
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "", "0.5", "", "1"])
        axes.tick_params(axis="y", length=0)
    value_rows = {row for row, _ in rows}
    panels[0].set_yticks(range(len(labels)), labels, size=9)
    for row, label in enumerate(panels[0].get_yticklabels()):
        label.set_fontweight("normal" if row in value_rows else "bold")
    return figure

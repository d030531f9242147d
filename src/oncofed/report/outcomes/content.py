"""Gathers the report of several outcomes."""

from matplotlib.figure import Figure

from oncofed.report.content import Content
from oncofed.report.figures import BLUE, GREY, WIDTH, shortened
from oncofed.report.outcomes import tables, words
from oncofed.report.run import words as of_one
from oncofed.runs import folder as files
from oncofed.runs.results.outcomes import OutcomesResults


def content(results: OutcomesResults) -> Content:
    drawn = {
        "outcomes": tables.comparison(results),
        "scores": tables.further_scores(results),
        "subgroups": tables.subgroups(results),
    }
    helpers = {"words": words, "of_one": of_one}
    return Content({files.REPORT: "outcomes.html"}, drawn, {"outcomes": _forest(results)}, helpers)


def _forest(results: OutcomesResults) -> Figure:
    outcomes = tables.ranked(results)
    figure = Figure((WIDTH, 0.8 + 0.3 * len(outcomes)))
    axes, lowest = figure.subplots(), 0.4
    axes.axvline(0.5, color=GREY, ls="--", lw=1)
    for row, (column, one) in enumerate(outcomes):
        if (auc := one.headline.value) is None:
            continue
        colour = BLUE if results.significance[column].is_found else GREY
        low, high = one.headline.interval or (auc, auc)
        axes.hlines(row, low, high, color=colour, lw=1.5)
        axes.plot(auc, row, "s", color=colour, ms=6)
        inside = [c.within.value for c in one.confounders[:1] if c.within.value is not None]
        axes.plot(inside, [row] * len(inside), "o", color=colour, mfc="white", ms=6)
        lowest = min(lowest, low, *inside)
    axes.set(xlabel="AUC", xlim=(lowest - 0.02, 1.01), ylim=(len(outcomes) - 0.4, -0.6))
    axes.set_yticks(range(len(outcomes)), [shortened(tables.title_of(*pair)) for pair in outcomes])
    axes.tick_params(axis="y", length=0)
    return figure

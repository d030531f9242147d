"""The plots that every kind of outcome has: the sites' sizes, and the learning curves."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from oncofed.report.figures import BLUE, GREY, INK, ORANGE, WIDTH, shortened
from oncofed.report.labels import totals_by_label
from oncofed.report.targets import target_report
from oncofed.runs.results import AnyModel
from oncofed.runs.results.common import CommonResults
from oncofed.runs.results.grid import CountedSite
from oncofed.runs.results.model import OfOneModel, RunResults, SiteScores
from oncofed.runs.results.survival import SurvivalSite

_MOST_NAMED_SITES = 50


def figures_of(results: OfOneModel) -> dict[str, Figure]:
    figures = {"sites": sites_figure(results)}
    if (
        isinstance(results, RunResults)
        and not results.privacy
        and (len(results.history) > 1 or results.selected_round)
    ):
        figures["learning"] = _learning(results)
    return figures


def sites_figure(results: AnyModel) -> Figure:
    figure = Figure((WIDTH, 1.2 + 0.34 * min(len(results.sites), 30)))
    draw_sites(figure.subplots(), results.sites, results)
    return figure


def draw_sites(
    axes: Axes,
    sites: Mapping[str, SiteScores | SurvivalSite | CountedSite],
    results: CommonResults,
    extent: float = 1.27,
) -> None:
    """Draws each site's images by class. extent: the axis's length over the longest bar's."""
    names, places = list(map(shortened, sites)), np.arange(len(sites)) + 1
    counts = np.array([totals_by_label(site.counts.values()) for site in sites.values()])
    totals, outcome = counts.sum(axis=1), target_report(results)
    for label, (title, colour) in enumerate(outcome.legend):
        before = counts[:, :label].sum(axis=1)
        bars = axes.barh(places, counts[:, label], 0.65, left=before, color=colour, label=title)
    if len(names) <= _MOST_NAMED_SITES:
        notes = list(map(outcome.bar_note, counts))
        axes.bar_label(bars, notes, padding=5, size=9)
        axes.set_yticks(places, names)
    else:
        axes.set_ylabel("Site, in the tables' order")
    axes.set(xlabel=f"{results.data.noun.title()}s", xlim=(0, extent * totals.max()))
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

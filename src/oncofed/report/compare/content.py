"""The report of `oncofed compare`, and its figures."""

import math
import textwrap
from typing import Any

import matplotlib.image
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from oncofed.base.grouping import gather
from oncofed.report.compare import privacy
from oncofed.report.compare import tables as grid_tables
from oncofed.report.compare import words as grid_words
from oncofed.report.compare.words import arm_names, key_of, title_of
from oncofed.report.content import Content, picture_in
from oncofed.report.figures import (
    BLUE,
    ORANGE,
    SLANTED,
    WIDTH,
    draw_scores,
    style_of,
)
from oncofed.report.run.plots import draw_sites
from oncofed.report.run.words import how_it_was_split
from oncofed.report.scores import NAMES
from oncofed.report.table import Table
from oncofed.report.targets import target_report
from oncofed.runs.folder import REPORT, RunFolder
from oncofed.runs.results.common import CommonResults
from oncofed.runs.results.grid import Condition, Dealing, GridResults


def content(results: GridResults, folder: RunFolder) -> Content:
    tables = grid_tables.tables_of(results)
    figures = {
        f"sites-{key_of(scenario.condition)}": sites(scenario, results, folder)
        for scenario in results.scenarios
    }
    if tables["cost"].rows:
        figures |= {"heat-map": _heat_map(results), "learning": _learning(results)}
        figures["cost"] = _cost(tables["cost"], _all_arms(results))
        for condition in results.conditions:
            figures[f"confusion-{key_of(condition.condition)}"] = _confusions(results, condition)
    if privacy.series_in(results):
        tables["privacy"], figures["privacy"] = privacy.table(results), privacy.figure(results)
        figures.pop("learning", None)  # under ε, only the last round is validated
    helpers = {"privacy": privacy, "words": grid_words, "how_it_was_split": how_it_was_split}
    return Content({REPORT: "compare.html"}, tables, figures, helpers)


def _all_arms(results: GridResults) -> list[str]:
    return list(dict.fromkeys(name for c in results.conditions for name in arm_names(c)))


def panels(
    count: int, most_columns: int, height: float, **options: bool
) -> tuple[Figure, list[Axes]]:
    n_columns = min(count, most_columns)
    n_rows = math.ceil(count / n_columns)
    figure = Figure((WIDTH, 0.5 + height * n_rows))
    all_axes = list(figure.subplots(n_rows, n_columns, squeeze=False, **options).flat)  # type: ignore[call-overload]
    for unused in all_axes[count:]:
        unused.remove()
    return figure, all_axes[:count]


def _heat_map(results: GridResults) -> Figure:
    conditions, names = results.conditions, _all_arms(results)
    scores = list(dict.fromkeys([results.settings["score"], "auc", "sensitivity"]))
    longest = max(map(len, labels := [textwrap.fill(name, 18) for name in names]))
    n_columns = len(scores) if len(names) <= 5 and longest <= 12 else 1
    height = 1.0 + 0.36 * len(conditions) + 0.5 * (longest > 12)
    figure, all_axes = panels(len(scores), n_columns, height, sharey=True)
    for axes, score in zip(all_axes, scores, strict=True):
        means = np.full((len(conditions), len(names)), np.nan)
        for row, condition in enumerate(conditions):
            for name, arm in zip(arm_names(condition), condition.arms, strict=True):
                means[row, names.index(name)] = arm.kept[score].mean
        draw_scores(axes, means, floor=0.4 if score in ("auc", "balanced_accuracy") else 0)
        axes.set_xticks(np.arange(len(names)) + 0.5, labels, size=9, **SLANTED)
        titles = [title_of(condition.condition) for condition in conditions]
        axes.set_yticks(np.arange(len(titles)) + 0.5, titles, size=9)
        axes.set_title(NAMES[score])
    return figure


def _confusions(results: GridResults, condition: Condition) -> Figure:
    outcome = target_report(results)
    n_columns, n_labels = outcome.panels_in_a_row, outcome.target.n_outputs
    figure, all_axes = panels(len(condition.arms), n_columns, 7.25 / n_columns)
    for axes, name, arm in zip(all_axes, arm_names(condition), condition.arms, strict=True):
        matrices = map(outcome.confusion_counts, grid_tables.finished_rows(results, arm))
        axes.set_title(textwrap.fill(name, 22))
        outcome.draw_confusion_panel(axes, sum(matrices, np.zeros((n_labels, n_labels), int)))
    return figure


def _learning(results: GridResults) -> Figure:
    conditions, names, score = (
        results.conditions,
        _all_arms(results),
        results.settings["score"],
    )
    n_columns = (
        2
        if len(conditions) in (2, 4) or len({c.condition["recipe"] for c in conditions}) > 1
        else 3
    )
    figure, all_axes = panels(
        len(conditions), n_columns, 2.9 if len(conditions) < 4 else 1.9, sharey=True
    )
    lines = {}
    for axes, condition in zip(all_axes, conditions, strict=True):
        for name, arm in zip(arm_names(condition), condition.arms, strict=True):
            records = gather((r for curve in arm.curves for r in curve), lambda r: r.round)
            means = np.array(
                [grid_tables.mean([r.given for r in group], score) for group in records.values()],
                float,
            )
            (lines[name],) = axes.plot(
                list(records), means, ms=4, lw=1.2, **style_of(names.index(name))
            )
        axes.set(title=title_of(condition.condition))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.supxlabel("Round", size=10)
    figure.supylabel(f"Validation {grid_words.score_name(results)}", size=10)
    figure.legend(
        lines.values(), lines, loc="outside upper center", ncols=5 if len(names) < 6 else 3
    )
    return figure


def _cost(table: Table, names: list[str]) -> Figure:
    figure, all_axes = panels(2, 2, 3.0, sharey=True)
    for column, axes in enumerate(all_axes, start=2):
        for row in table.rows:
            hollow = {"mfc": "none"} if row[1] == "paper" else {}
            style: dict[str, Any] = style_of(names.index(row[0])) | hollow | {"ls": "none", "ms": 7}
            axes.plot(
                row[column],
                np.array(row[-1], float),
                label=f"{row[0]}, {row[1]}" if column == 2 else None,
                **style,
            )
        most = max(row[column] for row in table.rows)
        axes.set(xlabel=f"{table.header[column]} in a run", xlim=(0, 1.08 * most or 1))
    all_axes[0].set_ylabel(table.header[-1])
    figure.legend(loc="outside right center")
    return figure


def sites(scenario: Dealing, results: CommonResults, folder: RunFolder) -> Figure:
    pictures = [p for p in scenario.pictures if picture_in(folder, p.file)]
    names = list(scenario.sites)
    height = 0.9 * len(names) if pictures else 0.34 * min(len(names), 30)
    figure = Figure((WIDTH, 0.9 + height))
    if not pictures:
        draw_sites(figure.subplots(), scenario.sites, results)
        return figure
    chart, sheet = figure.subplots(1, 2, width_ratios=[1, 0.9])
    draw_sites(chart, scenario.sites, results, extent=1.75)
    for (site, label), group in gather(pictures, lambda p: (p.site, p.label)).items():
        for number, picture in enumerate(group):
            left, top = 2.1 * label + number, names.index(site) + 0.52
            pixels = matplotlib.image.imread(folder / picture.file)
            sheet.imshow(pixels, extent=(left, left + 0.96, top + 0.96, top), aspect="auto")
    for left, title, colour in ((1, "Not cancer", BLUE), (3.1, "Cancer", ORANGE)):
        sheet.text(left, 0.4, title, ha="center", va="bottom", color=colour, size=9)
    sheet.set(xlim=(0, 4.1), ylim=chart.get_ylim())
    sheet.set_axis_off()
    return figure

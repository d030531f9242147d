"""The report of `oncofed tune`, and its figures."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from oncofed.base.grouping import gather
from oncofed.report.compare import words as grid_words
from oncofed.report.compare.content import panels, sites
from oncofed.report.content import Content
from oncofed.report.figures import BLUE, GREY, INK, ORANGE, WIDTH, style_of
from oncofed.report.run.words import how_it_was_split
from oncofed.report.scores import NAMES
from oncofed.report.tune import tables as transfer_tables
from oncofed.runs.folder import REPORT, RunFolder
from oncofed.runs.results.grid import TuningResults


def content(results: TuningResults, folder: RunFolder) -> Content:
    figures = {}
    if results.trials:
        figures["search-history"] = _trials(results, "trial")
        figures["loss-by-rate"] = _trials(results, "learning_rate")
    if results.rows:
        figures |= {
            "schemes": _bars(results),
            "sites": sites(results.scenarios[0], results, folder),
        }
    helpers = {"words": grid_words, "found": transfer_tables, "how_it_was_split": how_it_was_split}
    return Content({REPORT: "tune.html"}, transfer_tables.tables_of(results), figures, helpers)


def _bars(results: TuningResults) -> Figure:
    score, schemes = results.settings["score"], list(results.over_models)
    groups = {
        c.condition["model"]: [arm.compared[score] for arm in c.arms] for c in results.conditions
    }
    if len(groups) > 1:
        groups["Mean over models"] = [scores[score] for scores in results.over_models.values()]
    figure = Figure((WIDTH, 3.8))
    axes, width = figure.subplots(), 0.8 / len(schemes)
    for number, scheme in enumerate(schemes):
        summaries = [group[number] for group in groups.values()]
        means = np.array([summary.mean for summary in summaries], float)
        ends = np.array([summary.interval or (None, None) for summary in summaries], float).T
        places = np.arange(len(groups)) - 0.4 + (number + 0.5) * width
        axes.bar(
            places, means, 0.92 * width, color=style_of(number)["color"], label=scheme, alpha=0.85
        )
        axes.errorbar(places, means, abs(ends - means), fmt="none", color=INK, lw=1)
        for place, mean in zip(places[~np.isnan(means)], means[~np.isnan(means)], strict=True):
            axes.text(place, 0.03, f"{mean:.3f}", rotation=90, ha="center", size=8, color="white")
    axes.set_xticks(range(len(groups)), list(groups))
    axes.set(ylabel=NAMES[score], ylim=(0, 1.02))
    figure.legend(loc="outside upper center", ncols=min(6, len(schemes)))
    return figure


def _trials(results: TuningResults, x_name: str) -> Figure:
    searches = gather(results.trials, lambda trial: (trial["model"], trial["data"]))
    figure, all_axes = panels(len(searches), min(3, len({data for _, data in searches})), 2.3)
    lines = {}
    for axes, ((model, data), trials) in zip(all_axes, searches.items(), strict=True):
        scored = [trial for trial in trials if trial["state"] != "failed"]
        for (name, state), group in gather(scored, lambda t: (t["optimizer"], t["state"])).items():
            points = [[trial[key] for trial in group] for key in (x_name, "validation_loss")]
            colour, marker = (BLUE, "o") if name == "adam" else (ORANGE, "s")
            label = {"adam": "Adam", "sgd": "SGD"}[name] + (", pruned" if state == "pruned" else "")
            face = "none" if state == "pruned" else colour
            (lines[label],) = axes.plot(*points, marker, color=colour, mfc=face, ms=5)
        if failed := [trial[x_name] for trial in trials if trial["state"] == "failed"]:
            top = axes.get_xaxis_transform()
            (lines["Failed"],) = axes.plot(
                failed, [0.97] * len(failed), "x", color=INK, transform=top
            )
        if x_name == "trial":
            losses = [t["validation_loss"] if t["state"] == "complete" else np.nan for t in trials]
            numbers, least = range(1, len(trials) + 1), np.fmin.accumulate(losses)
            (lines["Best so far"],) = axes.step(numbers, least, where="post", color=GREY, zorder=0)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        else:
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        axes.set_title(f"{model} on {data}")
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        digits = 3 if high > 1.05 * low else 5  # or close ticks would read alike
        axes.yaxis.set(major_formatter=f"{{x:.{digits}g}}", minor_formatter=NullFormatter())
        if high < 30 * low:
            axes.yaxis.set_major_locator(
                MaxNLocator(4) if high < 5 * low else LogLocator(subs=(1, 2, 5))
            )
    figure.supxlabel(x_name.replace("_", " ").capitalize(), size=10)
    figure.supylabel("Validation loss", size=10)
    figure.legend(
        [lines[k] for k in sorted(lines)], sorted(lines), loc="outside upper center", ncols=6
    )
    return figure

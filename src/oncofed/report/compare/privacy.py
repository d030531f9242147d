"""The comparison's section on what privacy costs, where ε was swept."""

import math

import numpy as np
from matplotlib.figure import Figure

from oncofed.base.grouping import gather
from oncofed.privacy.settings import NOISE_SETTINGS
from oncofed.report.compare.tables import finished_rows, mean, with_interval
from oncofed.report.compare.words import title_of
from oncofed.report.figures import WIDTH, style_of
from oncofed.report.scores import NAMES
from oncofed.report.table import Estimate, Table
from oncofed.runs.results.grid import Arm, GridResults


def series_in(results: GridResults) -> dict[str, list[Arm]]:
    """Groups the arms that differ only in ε, under a title. The arm without noise comes last."""
    series = {}
    for condition in results.conditions:
        arms = sorted((arm for arm in condition.arms if "epsilon" in arm.arm), key=_epsilon)
        where = [title_of(condition.condition)] if len(results.conditions) > 1 else []
        noiseless = [arm for arm in arms if math.isinf(_epsilon(arm))]
        noised = [arm for arm in arms if arm not in noiseless]
        for title, group in gather(noised or noiseless, _title_without_epsilon).items():
            settings = _other_settings(group[0])
            controls = [arm for arm in noiseless if noised and _other_settings(arm) == settings]
            series[", ".join([*where, title])] = group + controls
    return series


def finding(results: GridResults) -> str:
    """Returns a sentence on what privacy costs in the first series."""
    *noised, plain = next(iter(series_in(results).values()))
    costs = [
        f"{auc:.3f} at ε = {arm.arm['epsilon']}"
        for arm in noised
        if (auc := arm.kept["auc"].mean) is not None
    ]
    if not costs or plain.kept["auc"].mean is None:
        return "These runs cannot say what privacy costs."
    return f"The AUC is {plain.kept['auc'].mean:.3f} without noise, and {', '.join(costs[::-1])}."


def table(results: GridResults) -> Table:
    names, rows = _score_names(results), []
    for title, arms in series_in(results).items():
        for arm in arms:
            within = Estimate(mean(finished_rows(results, arm), "within_site_auc"), None)
            scores = (with_interval(arm.kept[name]) for name in names)
            rows.append([title, _label(arm), *scores, within])
    header = ["Method", "ε", *(NAMES[name] for name in names), "AUC within sites"]
    return Table(header, rows, "What privacy costs: means over seeds, with 95% intervals.")


def figure(results: GridResults) -> Figure:
    names, series, drawn = _score_names(results), series_in(results), Figure((WIDTH, 3.4))
    for axes, name in zip(drawn.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for number, (title, arms) in enumerate(series.items()):
            means = np.array([arm.kept[name].mean for arm in arms], float)
            ends = np.array([arm.kept[name].interval or (None, None) for arm in arms], float)
            places = np.arange(len(arms)) + 0.3 * ((number + 0.5) / len(series) - 0.5)
            axes.errorbar(
                places, means, abs(ends.T - means), label=title, elinewidth=0.8, **style_of(number)
            )
            axes.set_xticks(range(len(arms)), list(map(_label, arms)))
        axes.set(xlabel="ε: smaller protects more", ylabel=NAMES[name])
    if len(series) > 1:
        drawn.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return drawn


def _score_names(results: GridResults) -> list[str]:
    return list(dict.fromkeys(["auc", results.settings["score"]]))


def _epsilon(arm: Arm) -> float:
    return float(arm.arm["epsilon"])


def _label(arm: Arm) -> str:
    return "no noise" if math.isinf(_epsilon(arm)) else arm.arm["epsilon"]


def _other_settings(arm: Arm) -> dict[str, str]:
    return {name: value for name, value in arm.arm.items() if name not in NOISE_SETTINGS}


def _title_without_epsilon(arm: Arm) -> str:
    return title_of({name: value for name, value in arm.arm.items() if name != "epsilon"})

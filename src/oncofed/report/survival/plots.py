"""The plots of a model of survival: the risk groups' curves, and calibration."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from oncofed.data.survival.horizon import axis_of
from oncofed.report.figures import BLUE, GREY, ORANGE, SQUARE, WIDTH
from oncofed.report.survival.words import horizon
from oncofed.runs.results.survival import RiskGroup, SurvivalResults

_COLOURS = {"low": BLUE, "high": ORANGE}
_MOST_TICKS = 10


def figures_of(results: SurvivalResults) -> dict[str, Figure]:
    figures = {}
    if any(group.curve for group in results.risk_groups.values()):
        figures["kaplan-meier"] = kaplan_meier(results)
    if calibration_points(results):
        figures["calibration"] = calibration(results)
    return figures


def kaplan_meier(results: SurvivalResults) -> Figure:
    """Draws each group's curve with its interval, above the numbers at risk."""
    outcome, figure = results.data.outcome, Figure((WIDTH, 4.8))
    axes, numbers = figure.subplots(2, 1, sharex=True, height_ratios=(5.5, 1))
    title, unit = axis_of(outcome.time, outcome.horizon)
    ticks = _ticks(results, unit)
    # Real sites tell nothing of when in a span an event came.
    step = None if results.is_from_sums else "post"
    for row, (name, group) in enumerate(results.risk_groups.items()):
        points = [
            (p.time / unit, p.survival.value, *(p.survival.interval or ())) for p in group.curve
        ]
        times, shares, low, high = np.array([(0, 1, 1, 1), *points], float).T
        colour, drawstyle = _COLOURS[name], "steps-post" if step else "default"
        axes.plot(times, shares, color=colour, drawstyle=drawstyle, label=f"{name.title()} risk")
        axes.fill_between(times, low, high, step=step, color=colour, alpha=0.14, lw=0)
        for tick in ticks:
            numbers.text(tick, row, _at_risk(group, tick * unit, results), ha="center", va="center")
    axes.axvline(outcome.horizon / unit, color=GREY, ls=":", zorder=0)
    axes.set(ylim=(0, 1.02), ylabel="Without the event", xlabel=title, xticks=ticks)
    axes.set_xlim(-0.035 * ticks[-1], 1.035 * ticks[-1])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(labelbottom=True)
    axes.legend(loc="lower left")
    numbers.set_yticks([0, 1], [f"{name.title()} risk" for name in results.risk_groups])
    numbers.set(ylim=(1.5, -0.5))
    numbers.set_title("Patients at risk" + ", with noise" * results.has_noisy_scores, loc="left")
    numbers.tick_params(length=0, labelbottom=False)
    numbers.spines[:].set_visible(False)
    return figure


def calibration_points(results: SurvivalResults) -> list[tuple[float, float, float, float]]:
    """Returns each band's predicted risk, its observed one, and that one's interval."""
    return [
        (band.predicted, band.observed.value, *band.observed.interval)
        for band in results.calibration
        if band.predicted is not None and band.observed.value is not None and band.observed.interval
    ]


def calibration(results: SurvivalResults) -> Figure:
    predicted, observed, low, high = np.array(calibration_points(results)).T
    figure, end = Figure(SQUARE), min(1.0, 1.1 * max(predicted.max(), high.max()))
    axes = figure.add_subplot(xlim=(0, end), ylim=(0, end))
    axes.plot([0, end], [0, end], color=GREY, ls=":")
    reach = np.clip([observed - low, high - observed], 0, None)
    axes.errorbar(predicted, observed, reach, fmt="o-", color=BLUE, capsize=3, clip_on=False)
    axes.set(xlabel=f"Predicted risk by {horizon(results)}", ylabel="Share who had the event")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def _ticks(results: SurvivalResults, unit: float) -> list[float]:
    """Returns the times at which the patients at risk are shown, in the axis's unit."""
    ends = sorted({p.time / unit for group in results.risk_groups.values() for p in group.curve})
    if not results.is_from_sums:
        ticks = MaxNLocator(_MOST_TICKS, steps=[1, 2, 5]).tick_values(0, ends[-1] or 1)
        return [float(tick) for tick in ticks if tick >= 0]
    whole = [end for end in ends if abs(end - round(end)) < 0.01]
    known = whole if len(whole) > 1 else ends
    every = -(-len(known) // _MOST_TICKS)
    return [0, *(round(end, 2) for end in known[every - 1 :: every])]


def _at_risk(group: RiskGroup, time: float, results: SurvivalResults) -> str:
    """Counts those who were followed until then. At real sites a tick is the end of a span."""
    limit = time * 1.01 if results.is_from_sums else time - 1e-9
    before = [point for point in group.curve if point.time <= limit]
    if not (before and time):
        return f"{group.patients:,}"
    is_lost_in_noise = results.has_noisy_scores and before[-1].time < time * 0.99
    return "–" if is_lost_in_noise else f"{before[-1].at_risk:,.0f}"

"""The report's section on clinical use: other thresholds, and other cancer rates."""

from oncofed.metrics.records import Measured
from oncofed.report.scores import WITH_INTERVALS, measured
from oncofed.report.table import Table
from oncofed.runs.results.model import OfOneModel

_OTHER = {"specificity": "Sensitivity", "sensitivity": "Specificity"}


def table(results: OfOneModel) -> Table:
    name = results.data.outcome.name
    overrated, rate, calls = (
        ("risks are", "prevalence", "Positive") if name else ("cancer is", "cancer", "Cancer")
    )
    rows: list[tuple[str, Measured, str]] = [
        (
            f"{_OTHER[point.fixed]} at {_percent(point.at)} {point.fixed}",
            point,
            f"Read off the ROC curve of the test {results.data.noun}s",
        )
        for point in results.operating_points
    ]
    if line := results.calibration:
        rows += [
            ("Calibration slope", line.slope, "1 is right; below it, the model is too sure"),
            (
                "Calibration intercept",
                line.intercept,
                f"0 is right; below 0, {overrated} given too high a probability",
            ),
        ]
    for values in results.at_prevalence:
        where = f"predictive value at {_percent(values.prevalence)} {rate}"
        rows += [
            (f"Positive {where}", values.ppv, f"{calls} calls that would be right"),
            (f"Negative {where}", values.npv, "Negative calls that would be right"),
        ]
    return Table(
        ["Score", "Test", "Meaning"],
        [[title, measured(score), meaning] for title, score, meaning in rows],
        f"Other operating points, and calibration{WITH_INTERVALS}",
    )


def _percent(share: float) -> str:
    return f"{100 * share:.6g}%"

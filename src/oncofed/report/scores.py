"""The scores' titles, and scores as a table's cells."""

from oncofed.metrics.records import CalibrationLine, Measured, Scored
from oncofed.report.table import Estimate
from oncofed.runs.results.common import CommonResults
from oncofed.runs.results.model import Baseline, Gain

WITH_INTERVALS = ", with 95% intervals."
# The order is that of scores.csv, where released rows keep their places.
NAMES = {
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "f1": "F1",
    "average_precision": "Average precision",
    "weighted_precision": "Weighted precision",
    "weighted_recall": "Weighted recall",
    "weighted_f1": "Weighted F1",
    "loss": "Loss",
    "brier": "Brier score",
    "npv": "Negative predictive value",
}


def heading_of(results: CommonResults) -> str:
    """Returns the heading of a column that counts examples."""
    return f"{results.data.noun.title()}s"


def estimate(scored: Scored, name: str) -> Estimate:
    return Estimate(scored.test[name], scored.intervals[name])


def measured(number: Measured, *, signed: bool = False) -> Estimate:
    return Estimate(number.value, number.interval, signed)


def slope(line: CalibrationLine | None) -> Estimate:
    return measured(line.slope) if line else Estimate(None, None)


def gain(baseline: Gain, name: str) -> Estimate:
    return Estimate(baseline.gain[name], baseline.gain_intervals[name], signed=True)


def auc_gain(baseline: Baseline) -> tuple[Estimate, str]:
    """Returns the gain in AUC that compares two models fairly, and the words after "the AUC".

    With several sites it is the AUC within sites, or a model would gain by recognising the site.
    """
    if within := baseline.auc_within_sites:
        return measured(within.gain, signed=True), " within sites"
    return gain(baseline, "auc"), ""


def meanings_for(case: str) -> dict[str, str]:
    """Returns each score's meaning. case: the word for a positive example."""
    rare, calls = (
        ("cancer is rare", "Cancer") if case == "cancer" else ("cases are rare", "Positive")
    )
    return {
        "auc": f"How often a {case} outranks another image; 0.5 is chance",
        "sensitivity": f"{case.title()}s that were found",
        "specificity": "Other images that were cleared",
        "balanced_accuracy": "Mean of sensitivity and specificity",
        "accuracy": f"Calls that were right; flatters when {rare}",
        "precision": f"{calls} calls that were right, at this {case} rate",
        "npv": f"Negative calls that were right, at this {case} rate",
        "f1": "High only if both precision and sensitivity are",
        "average_precision": "Area under the precision–recall curve",
        "weighted_precision": "Averaged over both classes, where the larger counts more",
        "weighted_recall": "Sensitivity, averaged in the same way; it equals accuracy",
        "weighted_f1": "Averaged over both classes, where the larger counts more",
        "loss": "Cross-entropy of the probabilities; lower is better",
        "brier": "Mean squared error of the probabilities; lower is better",
    }

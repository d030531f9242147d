"""What a model would do at other operating points, and where cancer is more or less common."""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.special import expit, logit, ndtri

from oncofed.metrics.intervals import intervals
from oncofed.metrics.records import Measured, OperatingPoint, PredictiveValues, Scored
from oncofed.metrics.scores import (
    Predictions,
    Scores,
    as_number,
    confusion,
    from_confusion,
    logits_in,
)


def operating_point(
    predictions: Predictions, fixed: Literal["specificity", "sensitivity"], at: float, seed: int
) -> OperatingPoint:
    """Returns the other score's best, among the thresholds at which `fixed` is at least `at`.

    Its interval joins two doubts in quadrature: the score's at that threshold, and the threshold's.
    """
    labels, values = predictions.labels, logits_in(predictions.probabilities)
    if fixed == "sensitivity":  # the same question, with the classes swapped
        labels, values = 1 - labels, -values
    others, cancers = np.sort(values[labels == 0]), values[labels == 1]
    if not (len(others) and len(cancers)):
        return OperatingPoint(fixed=fixed, at=at, value=None, interval=None)

    def cut(share: float) -> float:
        """Returns the lowest value at or below which this share of the others lies."""
        cleared = int(np.ceil(share * len(others) - 1e-9))
        return others[cleared - 1] if cleared else -np.inf

    def detected(share: float) -> float:
        return float((cancers > cut(share)).mean())

    calls = replace(predictions, labels=labels, predicted=(values > cut(at)).astype(int))
    ends, value = intervals(calls, seed, _of_calls), detected(at)
    (low, high), (loose, strict) = (ends[s] or (0, 1) for s in ("sensitivity", "specificity"))
    at_strict = detected(strict)
    if cut(strict) == others[-1]:  # too few to show their own tail, so a normal one stands in
        tail = others.mean() + ndtri(strict) * others.std(ddof=1) if strict < 1 else np.inf
        at_strict = min(at_strict, float((cancers > tail).mean()))
    below, above = (
        np.hypot(value - low, value - at_strict),
        np.hypot(high - value, detected(loose) - value),
    )
    interval = max(value - below, 0), min(value + above, 1)
    return OperatingPoint(fixed=fixed, at=at, value=value, interval=interval)


def _of_calls(predictions: Predictions, weights: np.ndarray) -> Scores:
    return from_confusion(**confusion(predictions, weights))


def predictive_values(scored: Scored, prevalence: float) -> PredictiveValues:
    """Applies Bayes' rule, taking sensitivity and specificity to stay as they were in the test."""
    rows = []  # each score's value, and its interval's ends
    for name in ("sensitivity", "specificity"):
        value = np.nan if scored.test[name] is None else scored.test[name]
        rows.append(np.array([value, *(scored.intervals[name] or (0, 1))]))
    sensitivity, specificity = rows
    missed, false = (1 - row[[0, 2, 1]] for row in rows)
    return PredictiveValues(
        prevalence=prevalence,
        ppv=_posterior(logit(prevalence), sensitivity, false),
        npv=_posterior(-logit(prevalence), specificity, missed),
    )


def _posterior(log_odds: float, right: np.ndarray, wrong: np.ndarray) -> Measured:
    """Returns how often a call is right, from its rates in each class, each as (value, low, high).

    The interval is recovered from theirs on the log scale (Zou and Donner, 2008).
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        (top, top_low, top_high), (bottom, bottom_low, bottom_high) = np.log(right), np.log(wrong)
        ratio = top - bottom
        low = ratio - np.hypot(top - top_low, bottom_high - bottom)
        high = ratio + np.hypot(top_high - top, bottom - bottom_low)
    if np.isnan(ratio):
        return Measured(value=None, interval=None)
    if np.isinf(ratio):  # a rate of zero
        low, high = top_low - bottom_high, top_high - bottom_low
    ends = expit(log_odds + np.array([low, high])).tolist()
    return Measured(value=as_number(expit(log_odds + ratio)), interval=ends)


def net_benefit(
    labels: np.ndarray, probabilities: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """Returns the cancers found for each image, less false alarms at the odds of each threshold.

    This is the decision curve of Vickers and Elkin (2006).
    """
    false, true = (
        len(ordered) - np.searchsorted(ordered, thresholds)
        for ordered in (np.sort(probabilities[labels == label]) for label in (0, 1))
    )
    return (true - false * thresholds / (1 - thresholds)) / len(labels)

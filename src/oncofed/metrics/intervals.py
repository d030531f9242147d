"""95% intervals from a bootstrap over patients, whose images are not independent."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from oncofed.base.seeds import stream
from oncofed.metrics.records import Interval, Intervals, Scored, TestScores
from oncofed.metrics.scores import Predictions, Scores, as_numbers, confusion, score

RESAMPLES = 2000
_TAIL = 0.025
FEWEST_PATIENTS = 5  # for resampling alone to be trusted
_WEIGHTS_AT_ONCE = 500_000


def intervals(predictions: Predictions, seed: int) -> dict[str, Interval]:
    found = _bootstrap(lambda weights: score(predictions, weights), predictions.groups, seed)
    return widened(found, as_numbers(score(predictions)), patients_in(predictions))


def scored(predictions: Predictions, seed: int) -> Scored:
    """Every score of the predictions, with its interval."""
    cells = confusion(predictions, np.ones(len(predictions.labels)))
    counts = {name: int(count) for name, count in cells.items()}
    counts |= {"images": len(predictions.labels), "groups": len(np.unique(predictions.groups))}
    return Scored(
        test=TestScores.model_validate(as_numbers(score(predictions)) | counts),
        intervals=Intervals(**intervals(predictions, seed)),
    )


def widened(
    found: dict[str, Interval], values: dict[str, float | None], counts: list[int]
) -> dict[str, Interval]:
    """Widens the intervals that resampling is too sure of. counts: from `patients_in`."""
    for name, value in values.items():
        if value is None or name in ("loss", "brier"):
            continue
        # One patient resamples to herself. With so few, the exact binomial interval widens it.
        patients = _patients_behind(name, counts)
        if patients < FEWEST_PATIENTS:
            ends = [*map(float, exact_interval(value * patients, patients)), *(found[name] or ())]
            found[name] = min(ends), max(ends)
        # Five cancers out of five resample to 100% every time, yet prove little. So no interval
        # starts above the exact one of a flawless score, or ends below that of a score of 0.
        if interval := found[name]:
            floor = float(exact_interval(patients, patients)[0])
            found[name] = min(interval[0], floor), max(interval[1], 1 - floor)
    return found


def exact_interval(hits: ArrayLike, trials: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The exact 95% binomial interval, of Clopper and Pearson."""
    misses = np.subtract(trials, hits)
    low = np.nan_to_num(betaincinv(hits, misses + 1, _TAIL), nan=0)
    high = np.nan_to_num(betaincinv(np.add(hits, 1), misses, 1 - _TAIL), nan=1)
    return np.where(np.equal(hits, 0), 0, low), np.where(misses == 0, 1, high)


def differences(one: Predictions, other: Predictions, seed: int) -> dict[str, Interval]:
    """Intervals for one model's scores less another's, paired on the same images."""

    def gaps(weights: np.ndarray) -> Scores:
        theirs = score(other, weights)
        return {name: ours - theirs[name] for name, ours in score(one, weights).items()}

    found = _bootstrap(gaps, one.groups, seed)
    counts = patients_in(one)
    return {n: found[n] if _patients_behind(n, counts) >= FEWEST_PATIENTS else None for n in found}


def _bootstrap(
    statistic: Callable[[np.ndarray], Scores], groups: np.ndarray, seed: int
) -> dict[str, Interval]:
    distinct, group_of = np.unique(groups, return_inverse=True)
    patients = len(distinct)
    if patients < 2:
        return dict.fromkeys(statistic(np.ones(len(groups))))
    random, at_once = stream(seed, "bootstrap"), max(1, _WEIGHTS_AT_ONCE // len(groups))
    batches = []
    for done in range(0, RESAMPLES, at_once):
        resamples = min(at_once, RESAMPLES - done)
        draws = random.multinomial(patients, [1 / patients] * patients, resamples)
        batches.append(statistic(draws[:, group_of].astype(float)))
    return {name: percentiles(np.concatenate([b[name] for b in batches])) for name in batches[0]}


def percentiles(values: np.ndarray) -> Interval:
    defined = values[~np.isnan(values)]
    if not len(defined):
        return None
    low, high = np.quantile(defined, [_TAIL, 1 - _TAIL])
    return float(low), float(high)


def patients_in(predictions: Predictions) -> list[int]:
    """Counts patients: all, those with an image of each class, and those called cancer."""
    labels = predictions.labels
    kinds = labels >= 0, labels == 0, labels == 1, predictions.predicted == 1
    return [len(np.unique(predictions.groups[chosen])) for chosen in kinds]


def _patients_behind(name: str, counts: list[int]) -> int:
    everyone, others, cancers, called = counts
    if name == "accuracy" or name.startswith("weighted"):
        return everyone
    special = {"sensitivity": cancers, "specificity": others, "precision": called}
    return special.get(name, min(cancers, others))

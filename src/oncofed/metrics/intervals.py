"""95% intervals from a bootstrap over patients, whose images are not independent."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from oncofed.metrics.scores import Predictions, Scores, as_numbers, score
from oncofed.seeds import stream

RESAMPLES = 2000
_TAIL = 0.025
FEWEST_PATIENTS = 5  # for resampling alone to be trusted
_WEIGHTS_AT_ONCE = 500_000

Interval = tuple[float, float] | None


def intervals(predictions: Predictions, seed: int) -> dict[str, Interval]:
    found = _bootstrap(lambda weights: score(predictions, weights), predictions.groups, seed)
    return widened(found, as_numbers(score(predictions)), patients_in(predictions))


def widened(
    found: dict[str, Interval], values: dict[str, float | None], counts: list[int]
) -> dict[str, Interval]:
    """counts: from `patients_in`."""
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
    """Clopper and Pearson's."""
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
    random, lot = stream(seed, "bootstrap"), max(1, _WEIGHTS_AT_ONCE // len(groups))
    lots = []
    for done in range(0, RESAMPLES, lot):
        draws = random.multinomial(patients, [1 / patients] * patients, min(lot, RESAMPLES - done))
        lots.append(statistic(draws[:, group_of].astype(float)))
    return {name: percentiles(np.concatenate([lot[name] for lot in lots])) for name in lots[0]}


def percentiles(values: np.ndarray) -> Interval:
    defined = values[~np.isnan(values)]
    if not len(defined):
        return None
    low, high = np.quantile(defined, [_TAIL, 1 - _TAIL])
    return float(low), float(high)


def patients_in(predictions: Predictions) -> list[int]:
    """All; those with images without cancer, and with; and those called cancer."""
    labels = predictions.labels
    kinds = labels >= 0, labels == 0, labels == 1, predictions.predicted == 1
    return [len(np.unique(predictions.groups[chosen])) for chosen in kinds]


def _patients_behind(name: str, counts: list[int]) -> int:
    everyone, others, cancers, called = counts
    if name == "accuracy" or name.startswith("weighted"):
        return everyone
    special = {"sensitivity": cancers, "specificity": others, "precision": called}
    return special.get(name, min(cancers, others))

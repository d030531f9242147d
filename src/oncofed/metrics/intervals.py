"""95% intervals from a bootstrap over patients, whose images are not independent."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri, stdtrit

from oncofed.base.seeds import stream
from oncofed.metrics.records import Interval, Intervals, Scored, TestScores
from oncofed.metrics.scores import Predictions, Scores, as_numbers, confusion, score

Scorer = Callable[[Predictions, np.ndarray], Scores]
RESAMPLES = 2000
_TAIL = 0.025
FEWEST_PATIENTS = 5  # for resampling alone to be trusted
_WEIGHTS_AT_ONCE = 500_000
# The scores that are plain shares of images.
_SHARES = ("sensitivity", "specificity", "precision", "npv", "accuracy", "weighted_recall")
_UNBOUNDED = ("loss", "brier")  # whose intervals are the resamples' own


def intervals(predictions: Predictions, seed: int, scores: Scorer = score) -> dict[str, Interval]:
    resamples = _bootstrap(partial(scores, predictions), predictions.groups, seed)
    cells = np.bincount(2 * predictions.labels + predictions.predicted, minlength=4).tolist()
    values = as_numbers(scores(predictions, np.ones(len(predictions.labels))))
    return from_resamples(resamples, values, patients_in(predictions), cells)


def scored(predictions: Predictions, seed: int) -> Scored:
    """Every score of the predictions, with its interval."""
    cells = confusion(predictions, np.ones(len(predictions.labels)))
    counts = {name: int(count) for name, count in cells.items()}
    counts |= {"images": len(predictions.labels), "groups": len(np.unique(predictions.groups))}
    return Scored(
        test=TestScores.model_validate(as_numbers(score(predictions)) | counts),
        intervals=Intervals(**intervals(predictions, seed)),
    )


def from_resamples(
    resamples: Scores, values: dict[str, float | None], patients: list[int], cells: Sequence[int]
) -> dict[str, Interval]:
    """Intervals that cover as they claim, which the resamples' own do not on few patients.

    patients: from `patients_in`. cells: tn, fp, fn and tp.
    """
    tn, fp, fn, tp = cells
    images = [tn + fp + fn + tp, tn + fp, fn + tp, fp + tp, tn + fn]
    return {
        name: _percentiles(resamples[name])
        if value is None or name in _UNBOUNDED
        else _covering(name, value, resamples[name], _behind(name, patients), _behind(name, images))
        for name, value in values.items()
    }


def _covering(
    name: str, value: float, resamples: np.ndarray, patients: int, images: int
) -> Interval:
    """The exact binomial interval, for as many trials as would vary as much as the resamples do.

    That is the method of Korn and Graubard (1998) for a share in a clustered sample.
    """
    if name in _SHARES and patients == images:
        return _exact(value, patients)
    trials, resampled = float(patients), _percentiles(resamples)
    if resampled and patients >= FEWEST_PATIENTS and resampled[0] < resampled[1] and 0 < value < 1:
        # The resamples' spread is itself uncertain, as Student's t allows for.
        error = np.nanstd(resamples) * stdtrit(patients - 1, 1 - _TAIL) / ndtri(1 - _TAIL)
        trials = min(value * (1 - value) / error**2, images if name in _SHARES else np.inf)
    ends = [*_exact(value, trials)]
    if resampled and name not in _SHARES:  # whose resamples may be skewed unlike a binomial's
        ends += resampled
    # A kind of patient that happens to be absent here could go wholly the other way.
    unseen = _unseen_share(patients)
    ends += [value * (1 - unseen), value + (1 - value) * unseen]
    return min(ends), max(ends)


def _exact(value: float, trials: float) -> tuple[float, float]:
    low, high = exact_interval(value * trials, trials)
    return float(low), float(high)


def _unseen_share(patients: int) -> float:
    """How common a kind of patient can be, and yet not turn up among so many."""
    return 1 - _TAIL ** (1 / max(patients, 1))


def exact_interval(hits: ArrayLike, trials: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The exact 95% binomial interval, of Clopper and Pearson."""
    misses = np.subtract(trials, hits)
    low = np.nan_to_num(betaincinv(hits, misses + 1, _TAIL), nan=0)
    high = np.nan_to_num(betaincinv(np.add(hits, 1), misses, 1 - _TAIL), nan=1)
    return np.where(np.equal(hits, 0), 0, low), np.where(misses == 0, 1, high)


def differences(
    one: Predictions, other: Predictions, seed: int, scores: Scorer = score
) -> dict[str, Interval]:
    """Intervals for one model's scores less another's, paired on the same images."""

    def gaps(weights: np.ndarray) -> Scores:
        theirs = scores(other, weights)
        return {name: ours - theirs[name] for name, ours in scores(one, weights).items()}

    def covering(name: str, resampled: Interval) -> Interval:
        if not resampled or (patients := _behind(name, counts)) < FEWEST_PATIENTS:
            return None
        if name in _UNBOUNDED or (gap := observed[name]) is None:
            return resampled
        # Two models that agree on every patient here may yet differ on one who is not here.
        unseen = _unseen_share(patients) * (1 if name in _SHARES else 0.5)
        below, above = np.hypot(np.subtract(resampled, gap), unseen)
        return max(gap - below, -1.0), min(gap + above, 1.0)

    counts, observed = patients_in(one), as_numbers(gaps(np.ones(len(one.groups))))
    resamples = _bootstrap(gaps, one.groups, seed)
    return {name: covering(name, _percentiles(values)) for name, values in resamples.items()}


def _bootstrap(statistic: Callable[[np.ndarray], Scores], groups: np.ndarray, seed: int) -> Scores:
    """Each score in every resample of the patients. One patient gives none."""
    distinct, group_of = np.unique(groups, return_inverse=True)
    patients = len(distinct)
    if patients < 2:
        return dict.fromkeys(statistic(np.ones(len(groups))), np.empty(0))
    random, at_once = stream(seed, "bootstrap"), max(1, _WEIGHTS_AT_ONCE // len(groups))
    batches = []
    for done in range(0, RESAMPLES, at_once):
        resamples = min(at_once, RESAMPLES - done)
        draws = random.multinomial(patients, [1 / patients] * patients, resamples)
        batches.append(statistic(draws[:, group_of].astype(float)))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _percentiles(values: np.ndarray) -> Interval:
    defined = values[~np.isnan(values)]
    if not len(defined):
        return None
    low, high = np.quantile(defined, [_TAIL, 1 - _TAIL])
    return float(low), float(high)


def patients_in(predictions: Predictions) -> list[int]:
    """Counts patients: all, those with an image of each class, and those with each call."""
    labels, calls = predictions.labels, predictions.predicted
    kinds = labels >= 0, labels == 0, labels == 1, calls == 1, calls == 0
    return [len(np.unique(predictions.groups[chosen])) for chosen in kinds]


def _behind(name: str, counts: list[int]) -> int:
    """How many patients, or images, a score rests on. counts: as `patients_in` orders them."""
    everyone, others, cancers, called, cleared = counts
    if name == "accuracy" or name.startswith("weighted"):
        return everyone
    special = {"sensitivity": cancers, "specificity": others, "precision": called, "npv": cleared}
    return special.get(name, min(cancers, others))

"""95% intervals from a bootstrap over patients, whose images are not independent."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, gammaincinv, ndtri, stdtrit

from oncofed.base.seeds import stream
from oncofed.metrics.records import Interval, Intervals, Scored, TestScores
from oncofed.metrics.scores import (
    CELLS,
    Predictions,
    Scores,
    as_numbers,
    as_two_sizes,
    confusion_matrix,
    mean_of_sites,
    score,
)

Scorer = Callable[[Predictions, np.ndarray], Scores]
RESAMPLES = 2000
_TAIL = 0.025
FEWEST_PATIENTS = 5  # for resampling alone to be trusted
_WEIGHTS_AT_ONCE = 500_000
# The scores that are plain shares of images.
_SHARES = ("sensitivity", "specificity", "precision", "npv", "accuracy", "weighted_recall")
# The mean losses, each with that of a confident mistake, which a small test may happen to lack.
_LOSSES = {"loss": 2.0, "brier": 0.5}


@dataclass(frozen=True)
class SampleSizes:
    """What the scores rest on. Named classes have a row each, against the rest."""

    patients: np.ndarray  # as `patients_in` orders them
    cells: np.ndarray  # tn, fp, fn and tp

    @classmethod
    def of(cls, predictions: Predictions) -> "SampleSizes":
        one_vs_rest = predictions.against_the_rest()
        patients = np.array([patients_in(binary) for binary in one_vs_rest])
        cells = np.array(
            [np.bincount(2 * b.labels + b.predicted, minlength=4) for b in one_vs_rest]
        )
        return cls(patients, cells) if predictions.classes else cls(patients[0], cells[0])

    def patients_behind(self, name: str) -> int:
        """Counts the patients that a score rests on."""
        if self.patients.ndim == 1:
            return _sample_size(name, self.patients.tolist())
        sizes = self.patients[:, 2][self.patients[:, 2] > 0]
        if _is_of_everyone(name) or len(sizes) < 2:
            return int(self.patients[0, 0])
        # The macro AUC of two classes is that of either against the other.
        return int(sizes.min()) if len(sizes) == 2 else round(as_two_sizes(sizes)[0])

    def images_behind(self, name: str) -> int | None:
        """Counts the images that a score is a plain share of. Returns None for another score."""
        if name not in _SHARES or (self.cells.ndim > 1 and not _is_of_everyone(name)):
            return None
        tn, fp, fn, tp = self.cells.reshape(-1, 4)[0].astype(int).tolist()
        return _sample_size(name, [tn + fp + fn + tp, tn + fp, fn + tp, fp + tp, tn + fn])


def intervals(predictions: Predictions, seed: int, scores: Scorer = score) -> dict[str, Interval]:
    resamples = _bootstrap(partial(scores, predictions), predictions.groups, seed)
    values = as_numbers(scores(predictions, np.ones(len(predictions.labels))))
    return from_resamples(resamples, values, SampleSizes.of(predictions))


def scored(predictions: Predictions, seed: int) -> Scored:
    """Returns every score of the predictions, with its interval."""
    labels, classes = predictions.labels, len(predictions.classes)
    matrix = confusion_matrix(labels, predictions.predicted, classes or 2)
    counts = counts_in(matrix, len(np.unique(predictions.groups)), is_named=bool(classes))
    return Scored(
        test=TestScores.model_validate(as_numbers(score(predictions)) | counts),
        intervals=Intervals(**intervals(predictions, seed)),
    )


def counts_in(matrix: np.ndarray, groups: int, *, is_named: bool) -> dict[str, Any]:
    """Returns the fields of `TestScores` that a confusion matrix fills."""
    matrix = matrix.astype(int)
    cells = dict(zip(CELLS, matrix.ravel().tolist(), strict=False))
    totals = {"images": int(matrix.sum()), "groups": groups}
    return ({"confusion": matrix.tolist()} if is_named else cells) | totals


def from_resamples(
    resamples: Scores, values: dict[str, float | None], support: SampleSizes
) -> dict[str, Interval]:
    """Returns intervals that cover as they claim, which percentiles do not on few patients."""

    def interval(name: str, value: float | None) -> Interval:
        if value is None:
            return percentiles(resamples[name])
        if name in _LOSSES:
            return _loss_interval(
                value, resamples[name], int(support.patients.max()), _LOSSES[name]
            )
        behind = support.patients_behind(name), support.images_behind(name)
        return _share_interval(value, resamples[name], *behind)

    return {name: interval(name, value) for name, value in values.items()}


def _loss_interval(value: float, resamples: np.ndarray, patients: int, mistake: float) -> Interval:
    """Returns Fay and Feuer's (1997) gamma interval, for a mean that a few large terms can lead.

    Its upper end allows for one more patient with the loss of a mistake.
    """
    if not percentiles(resamples):
        return None
    error = np.nanstd(resamples) * stdtrit(patients - 1, 1 - _TAIL) / ndtri(1 - _TAIL)
    means = np.array([max(value, 1e-12), value + mistake / patients])
    variances = np.array([max(error, 1e-6 * means[0]), np.hypot(error, mistake / patients)]) ** 2
    low, high = gammaincinv(means**2 / variances, [_TAIL, 1 - _TAIL]) * variances / means
    return min(float(low), value), float(high)


def _share_interval(
    value: float, resamples: np.ndarray, patients: int, images: int | None
) -> Interval:
    """Returns the exact binomial interval, for as many trials as would vary as the resamples do.

    That is the method of Korn and Graubard (1998) for a share in a clustered sample.
    images: that it is a share of, if it is one.
    """
    if patients == images:
        return _exact(value, patients)
    trials, resampled = float(patients), percentiles(resamples)
    if resampled and patients >= FEWEST_PATIENTS and resampled[0] < resampled[1] and 0 < value < 1:
        # The resamples' spread is itself uncertain, as Student's t allows for.
        error = np.nanstd(resamples) * stdtrit(patients - 1, 1 - _TAIL) / ndtri(1 - _TAIL)
        trials = min(value * (1 - value) / error**2, images or np.inf)
    ends = [*_exact(value, trials)]
    if resampled and images is None:  # whose resamples may be skewed unlike a binomial's
        ends += resampled
    # A kind of patient that happens to be absent here could go wholly the other way.
    unseen = _unseen_share(patients)
    ends += [value * (1 - unseen), value + (1 - value) * unseen]
    return min(ends), max(ends)


def _exact(value: float, trials: float) -> tuple[float, float]:
    low, high = exact_interval(value * trials, trials)
    return float(low), float(high)


def _unseen_share(patients: int) -> float:
    """Returns how common a kind of patient can be, and yet not turn up among so many."""
    return 1 - _TAIL ** (1 / max(patients, 1))


def exact_interval(hits: ArrayLike, trials: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Returns the exact 95% binomial interval, of Clopper and Pearson."""
    misses = np.subtract(trials, hits)
    low = np.nan_to_num(betaincinv(hits, misses + 1, _TAIL), nan=0)
    high = np.nan_to_num(betaincinv(np.add(hits, 1), misses, 1 - _TAIL), nan=1)
    return np.where(np.equal(hits, 0), 0, low), np.where(misses == 0, 1, high)


def differences(
    one: Predictions, other: Predictions, seed: int, scores: Scorer = score
) -> dict[str, Interval]:
    """Returns intervals for one model's scores less another's, paired on the same images."""

    def gaps(weights: np.ndarray) -> Scores:
        subtracted = scores(other, weights)
        return {name: value - subtracted[name] for name, value in scores(one, weights).items()}

    parts = None
    if scores is mean_of_sites:  # in which a site's few patients weigh as much as another's many
        parts = [SampleSizes.of(one.at(site)) for site in np.unique(one.sites)]
    observed = as_numbers(gaps(np.ones(len(one.groups))))
    resamples = _bootstrap(gaps, one.groups, seed)
    return from_resampled_gaps(resamples, observed, SampleSizes.of(one), parts)


def from_resampled_gaps(
    resamples: Scores,
    observed: dict[str, float | None],
    support: SampleSizes,
    parts: list[SampleSizes] | None = None,
) -> dict[str, Interval]:
    """Returns intervals for paired differences. parts: those that a score is the mean of."""

    def covering(name: str, resampled: Interval) -> Interval:
        if not resampled or support.patients_behind(name) < FEWEST_PATIENTS:
            return None
        if name in _LOSSES or (gap := observed[name]) is None:
            return resampled
        # Two models that agree on every patient here may yet differ on one who is not here.
        shares = [_unseen_share(part.patients_behind(name)) for part in parts or [support]]
        unseen = np.linalg.norm(shares) / len(shares) * (1 if name in _SHARES else 0.5)
        below, above = np.hypot(np.subtract(resampled, gap), unseen)
        return max(gap - below, -1.0), min(gap + above, 1.0)

    return {name: covering(name, percentiles(values)) for name, values in resamples.items()}


def _bootstrap(statistic: Callable[[np.ndarray], Scores], groups: np.ndarray, seed: int) -> Scores:
    """Returns each score in every resample of the patients. One patient gives none."""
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


def percentiles(values: np.ndarray) -> Interval:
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


def _sample_size(name: str, counts: list[int]) -> int:
    """Returns how many patients, or images, a score rests on. counts: in `patients_in`'s order."""
    everyone, others, cancers, called, cleared = counts
    if _is_of_everyone(name):
        return everyone
    special = {"sensitivity": cancers, "specificity": others, "precision": called, "npv": cleared}
    return special.get(name, min(cancers, others))


def _is_of_everyone(name: str) -> bool:
    return name == "accuracy" or name.startswith("weighted")

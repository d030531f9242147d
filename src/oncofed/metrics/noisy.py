"""Scores from a few noisy counts of patients, which is all that sites send of them under ε."""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit

from oncofed.base.seeds import stream
from oncofed.metrics import histogram
from oncofed.metrics.decision import Decision
from oncofed.metrics.intervals import RESAMPLES, Support, counts_in, from_resamples, percentiles
from oncofed.metrics.records import Intervals, Scored, TestScores
from oncofed.metrics.scores import (
    Scores,
    as_numbers,
    from_confusion,
    from_ranks,
    logits_in,
    over_classes,
)

# "histograms" holds (classes, 2, BINS): for cancer alone, or for each named class against the rest.
# Named classes also have a "confusion" matrix; cancer's follows from its two halves of the bins.
Counts = dict[str, np.ndarray]
BINS = 16  # each takes noise, so they are few
_EDGES = np.sinh(np.linspace(-2.6, 2.6, BINS - 1))  # in log odds, about the threshold's
_CENTRES = np.sinh((np.arange(BINS) - (BINS - 1) / 2) * 5.2 / (BINS - 2))
_CLEAR = 3.5  # deviations of one count, for two together
_UNKNOWN = ("loss", "brier", "average_precision")  # which noise in the end bins would swamp


def counted(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, decision: Decision, named: int
) -> Counts:
    """A site's counts, which a patient whose weights add up to 1 moves by at most 1."""
    logits = np.nan_to_num(logits, nan=0).clip(-1e6, 1e6)  # an error would tell of a patient
    odds = logits_in(decision.probabilities(logits)).reshape(len(labels), named or 1)
    places = np.searchsorted(_EDGES, np.nan_to_num(odds - _cuts(decision)), side="right")
    is_own = labels[:, None] == (np.arange(named) if named else 1)
    found = {"histograms": np.zeros((named or 1, 2, BINS))}
    np.add.at(found["histograms"], (np.arange(named or 1), 1 * is_own, places), weights[:, None])
    if named:
        found["confusion"] = np.zeros((named, named))
        np.add.at(found["confusion"], (labels, decision.calls(logits)), weights)
    return {name: own * _factors(named)[name] for name, own in found.items()}


def as_histogram(total: Counts, deviation: float, training: np.ndarray) -> np.ndarray:
    """Cancer's validation logits as a fine histogram, of only as many as the noise leaves evidence.

    training: each class's patients there, whose ratio is surer than that of these few.
    """
    # Noise in the outer bins would pass for gross errors, so only the bins in clear use count.
    is_clear = total["histograms"][0].sum(axis=0) > _CLEAR * deviation
    is_within = is_clear.cumsum() * is_clear[::-1].cumsum()[::-1] > 0
    counts = _repaired(total["histograms"][0] * is_within) * is_within
    sizes = counts.sum() * training / training.sum()
    sizes *= sizes.min() / (sizes.min() + BINS * deviation**2)
    fine = np.zeros((2, histogram.BINS))
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1e-9)
    fine[:, histogram.bins_of(_CENTRES)] = sizes[:, None] * shares
    return fine


def scored(total: Counts, deviation: float, seed: int) -> tuple[Scored, list[Scored]]:
    """The test's scores, and each named class's. Intervals allow for the patients and the noise."""
    named = len(total.get("confusion", ()))
    factors, random = _factors(named), stream(seed, "noisy counts")
    observed = {name: own / factors[name] for name, own in total.items()}
    likely = {"histograms": _repaired(observed["histograms"])}
    likely |= {"confusion": observed["confusion"].clip(0)} if named else {}
    # Row 0 is as it was observed, row 1 what resampling takes for the truth, and the rest follow.
    rows = {}
    for name, own in likely.items():
        shape = RESAMPLES, *own.shape
        drawn = random.poisson(own, shape) + random.normal(0, deviation / factors[name], shape)
        rows[name] = np.concatenate([observed[name][None], own[None], drawn])
    halves = rows["histograms"][:, 0].reshape(-1, 2, 2, BINS // 2).sum(axis=-1)
    matrices = rows.get("confusion", halves).round().clip(0)
    tp, sizes = matrices.diagonal(axis1=1, axis2=2), matrices.sum(axis=2)
    fp, everyone = matrices.sum(axis=1) - tp, sizes.sum(axis=1, keepdims=True)
    cells = np.stack([everyone - sizes - fp, fp, sizes - tp, tp], axis=-1)[:, -(named or 1) :]
    each = from_confusion(*np.moveaxis(cells, -1, 0))
    auc = from_ranks(*np.moveaxis(rows["histograms"][..., ::-1], 2, 0))["auc"]
    has_both = np.minimum(cells[..., :2].sum(axis=-1), cells[..., 2:].sum(axis=-1)) > 0
    each |= {"auc": np.where(has_both, auc, np.nan)}
    each |= dict.fromkeys(_UNKNOWN, auc * np.nan)
    singly = [
        _with_intervals({n: s[:, at] for n, s in each.items()}, own, own.reshape(2, 2))
        for at, own in enumerate(cells[0])
    ]
    if not named:
        return singly[0], []
    return _with_intervals(over_classes(each, sizes), cells[0], matrices[0]), singly


def occupied(total: Counts, decision: Decision) -> list[list[tuple[float, int, int]]]:
    """For the ROC curves: for each class, a probability, and the patients without and with it."""
    named = len(total.get("confusion", ()))
    counts = _repaired(total["histograms"] / _factors(named)["histograms"])
    whole = np.diff(counts.cumsum(axis=-1).round(), prepend=0).astype(int)
    return [
        list(zip(expit(_CENTRES + cut).tolist(), *own.tolist(), strict=True))
        for cut, own in zip(_cuts(decision), whole, strict=True)
    ]


def _with_intervals(rows: Scores, cells: np.ndarray, matrix: np.ndarray) -> Scored:
    values = as_numbers({name: own[0].clip(0, 1) for name, own in rows.items()})
    resamples = {name: (own[2:] - own[1] + own[0]).clip(0, 1) for name, own in rows.items()}
    tn, fp, fn, tp = np.moveaxis(cells.astype(int), -1, 0)
    patients = np.stack([tn + fp + fn + tp, tn + fp, fn + tp, fp + tp, tn + fn], axis=-1)
    # As if each had several images: a plain share of patients would be taken to be free of noise.
    ends = from_resamples(resamples, values, Support(patients, 2 * cells))
    for name, exact in ends.items():
        if exact and (noisy := percentiles(resamples[name])):
            ends[name] = min(*exact, *noisy), max(*exact, *noisy)
    counts = counts_in(matrix, int(matrix.sum()), is_named=cells.ndim > 1)
    return Scored(test=TestScores.model_validate(values | counts), intervals=Intervals(**ends))


def _repaired(counts: np.ndarray) -> np.ndarray:
    """With none below zero. Cutting those off would add patients to every empty bin."""
    rising = np.apply_along_axis(lambda row: isotonic_regression(row).x, -1, counts.cumsum(axis=-1))
    return np.diff(rising.clip(0), prepend=0).clip(0)


def _cuts(decision: Decision) -> np.ndarray:
    return logits_in(np.array(decision.thresholds or [decision.threshold]))


def _factors(named: int) -> dict[str, float]:
    if not named:
        return {"histograms": 1.0}
    return {"histograms": (2 / 3 / named) ** 0.5, "confusion": (1 / 3) ** 0.5}

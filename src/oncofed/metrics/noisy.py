"""Test scores under differential privacy, where sites send only a few noisy counts of patients."""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit, ndtri
from scipy.stats import truncnorm

from oncofed.base.seeds import stream
from oncofed.metrics import histogram
from oncofed.metrics.decision import Decision
from oncofed.metrics.intervals import RESAMPLES, SampleSizes, counts_in, from_resamples, percentiles
from oncofed.metrics.records import Interval, Intervals, Scored, TestScores
from oncofed.metrics.scores import (
    Predictions,
    Scores,
    as_number,
    as_numbers,
    from_confusion,
    from_ranks,
    logits_in,
    mean_of_defined,
    over_classes,
)

# "histograms" holds (rows, 2, bins). Three classes or more have a row each, against the rest, and a
# "confusion" matrix. Two have only the second's row, whose two halves of the bins give that matrix.
Counts = dict[str, np.ndarray]
COARSE, FINE = 8, 16  # bins. Each takes noise, so they are few.
_OUTER_EDGE = {COARSE: 1.9, FINE: 2.6}  # asinh of its distance from the threshold, in logits
_ENOUGH_FOR_FINE = 100  # patients of the rarest class, in units of one count's `noise_std`
_BINNING_BIAS = 0.01  # by how much so few bins may understate an AUC
_CLEAR_OF_NOISE = 3.5  # times one count's `noise_std`, for two counts together
_UNKNOWN = ("loss", "brier", "average_precision")  # which noise in the end bins would swamp


def shapes_of(classes: int, bins: int) -> dict[str, tuple[int, ...]]:
    if classes == 2:
        return {"histograms": (1, 2, bins)}
    return {"histograms": (classes, 2, bins), "confusion": (classes, classes)}


def bins_for(patients: np.ndarray, noise_std: float) -> int:
    """Chooses how many bins the test's histograms have.

    patients: of each class. Coarse bins understate an AUC by about 0.01, and halve its noise.
    """
    count_std = noise_std / _part_scales(len(patients))["histograms"]
    return FINE if patients.min() > _ENOUGH_FOR_FINE * count_std else COARSE


def predictions_of(
    logits: np.ndarray, labels: np.ndarray, patients: np.ndarray, decision: Decision
) -> Predictions:
    """Makes predictions of any logits at all, since an error would tell of a patient."""
    logits = np.nan_to_num(logits, nan=0).clip(-1e6, 1e6)
    classes, sites = tuple(map(str, range(len(decision.thresholds)))), np.zeros(len(labels), str)
    calls = decision.probabilities(logits), decision.calls(logits)
    return Predictions(labels, *calls, patients, sites, classes)


def counted(predictions: Predictions, weights: np.ndarray, decision: Decision, bins: int) -> Counts:
    """Returns a site's counts, which a patient whose weights add up to 1 moves by at most 1."""
    labels = predictions.labels
    risks = predictions.probabilities.reshape(len(labels), len(decision.thresholds) or 1)
    classes = max(2, risks.shape[1])
    counts = {name: np.zeros(shape) for name, shape in shapes_of(classes, bins).items()}
    rows = len(counts["histograms"])
    gaps = np.nan_to_num(logits_in(risks) - _threshold_logits(decision))[:, -rows:]
    places = np.searchsorted(_edges(bins), gaps, side="right")
    in_class = labels[:, None] == np.arange(classes)[-rows:]
    np.add.at(counts["histograms"], (np.arange(rows), 1 * in_class, places), weights[:, None])
    if "confusion" in counts:
        np.add.at(counts["confusion"], (labels, predictions.predicted), weights)
    return {name: part * _part_scales(classes)[name] for name, part in counts.items()}


def is_above_noise(total: Counts, noise_std: float) -> bool:
    """Says whether the counts clearly hold any patients at all."""
    histograms = total["histograms"]
    return bool(histograms.sum() > _CLEAR_OF_NOISE * noise_std * histograms.size**0.5)


def as_histogram(total: Counts, noise_std: float, training: np.ndarray) -> np.ndarray:
    """Returns validation's fine histogram, scaled to its effective size after the noise.

    training: each class's patients there, whose ratio is surer than that of these few.
    """
    (counts,), bins = total["histograms"], total["histograms"].shape[-1]
    # Noise in the outer bins would pass for gross errors, so only the bins in clear use count.
    is_clear = counts.sum(axis=0) > _CLEAR_OF_NOISE * noise_std
    is_within = is_clear.cumsum() * is_clear[::-1].cumsum()[::-1] > 0
    counts = _non_negative(counts * is_within) * is_within
    sizes = counts.sum() * training / training.sum()
    sizes *= sizes.min() / (sizes.min() + bins * noise_std**2)
    fine = np.zeros((2, histogram.BINS))
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1e-9)
    fine[:, histogram.bins_of(_centres(bins))] = sizes[:, None] * shares
    return fine


def scored(
    total: Counts, noise_std: float, n_classes: int, seed: int
) -> tuple[Scored, list[Scored]]:
    """Scores the test, and each named class. The intervals allow for the patients and the noise."""
    rows = _resampled(total, noise_std, seed)
    histograms = rows["histograms"]
    halves = histograms[:, 0].reshape(len(histograms), 2, 2, -1).sum(axis=-1)
    matrices = rows.get("confusion", halves).round().clip(0)
    tp, sizes = matrices.diagonal(axis1=1, axis2=2), matrices.sum(axis=2)
    fp, everyone = matrices.sum(axis=1) - tp, sizes.sum(axis=1, keepdims=True)
    cells = np.stack([everyone - sizes - fp, fp, sizes - tp, tp], axis=-1)
    by_class = from_confusion(*np.moveaxis(cells, -1, 0))
    auc = from_ranks(*np.moveaxis(histograms[..., ::-1], 2, 0))["auc"]
    by_class |= {"auc": np.where((sizes > 0) & (sizes < everyone), auc, np.nan)}
    by_class |= dict.fromkeys(_UNKNOWN, sizes * np.nan)
    singly = [
        _with_intervals({n: v[:, label] for n, v in by_class.items()}, counts, counts.reshape(2, 2))
        for label, counts in enumerate(cells[0])
    ]
    if not n_classes:
        return singly[1], []
    macro = _with_intervals(over_classes(by_class, sizes), cells[0], matrices[0])
    mean = as_number(mean_of_defined(np.array([one.test.auc for one in singly], float)))
    changes = {"auc": mean}
    if "confusion" in total:
        changes["noise_std"] = noise_std / _part_scales(n_classes)["confusion"]
    return macro.model_copy(update={"test": macro.test.model_copy(update=changes)}), singly


def occupied(total: Counts, decision: Decision) -> list[list[tuple[float, int, int]]]:
    """Returns each class's bins for its ROC curve: a probability, and patients without and with."""
    cuts, bins = _threshold_logits(decision), total["histograms"].shape[-1]
    counts = _non_negative(total["histograms"] / _part_scales(max(2, len(cuts)))["histograms"])
    whole = list(np.diff(counts.cumsum(axis=-1).round(), prepend=0).astype(int))
    if len(cuts) == 2:
        whole.insert(0, whole[0][::-1, ::-1])
    return [
        list(zip(expit(_centres(bins) + cut).tolist(), *of_class.tolist(), strict=True))
        for cut, of_class in zip(cuts, whole, strict=True)
    ]


def _resampled(total: Counts, noise_std: float, seed: int) -> Counts:
    """Draws the counts again, with fresh patients and fresh noise.

    Row 0 is as it was observed, row 1 what resampling takes for the truth, and draws follow.
    """
    factors = _part_scales(len(total["confusion"]) if "confusion" in total else 2)
    random, rows = stream(seed, "noisy counts"), {}
    for name, counts in total.items():
        observed = counts / factors[name]
        likely = _non_negative(observed) if name == "histograms" else observed.clip(0)
        shape = RESAMPLES, *counts.shape
        drawn = random.poisson(likely, shape) + random.normal(0, noise_std / factors[name], shape)
        rows[name] = np.concatenate([observed[None], likely[None], drawn])
    return rows


def _with_intervals(rows: Scores, cells: np.ndarray, matrix: np.ndarray) -> Scored:
    values = as_numbers({name: row[0] for name, row in rows.items()})
    values["auc"], of_auc = possible_auc(rows["auc"])
    resamples = {name: (row[2:] - row[1] + row[0]).clip(0, 1) for name, row in rows.items()}
    tn, fp, fn, tp = np.moveaxis(cells.astype(int), -1, 0)
    patients = np.stack([tn + fp + fn + tp, tn + fp, fn + tp, fp + tp, tn + fn], axis=-1)
    # Doubled cells rule out an exact binomial interval, which would ignore the noise.
    ends = from_resamples(resamples, values, SampleSizes(patients, 2 * cells))
    for name, exact in ends.items():
        if exact and (spread := percentiles(resamples[name])):
            # Cutting counts off at zero adds errors, so the truth may lie on the other side.
            mirrored = (2 * rows[name][0] - np.array(spread)).clip(0, 1).tolist()
            noisy = (of_auc or spread) if name == "auc" else (*spread, *mirrored)
            ends[name] = min(*exact, *noisy), max(*exact, *noisy)
    ends["auc"] = ends["auc"] if of_auc else None
    counts = counts_in(matrix, int(matrix.sum()), is_named=cells.ndim > 1)
    return Scored(test=TestScores.model_validate(values | counts), intervals=Intervals(**ends))


def possible_auc(rows: np.ndarray) -> tuple[float | None, Interval]:
    """Returns an AUC from 0 to 1, and its interval.

    Noise can take an AUC past 1, which says that the noise was large, not that the model is
    flawless. So this is the median of the AUCs from 0 to 1 that could have given it.
    """
    if np.isnan(observed := float(rows[0])) or not (spread := percentiles(rows[2:])):
        return None, None
    reach = max((spread[1] - spread[0]) / 2, 1e-9)
    error, observed = reach / ndtri(0.975), float(np.clip(observed, -reach, 1 + reach))
    low, value, high = truncnorm.ppf(
        [0.025, 0.5, 0.975], -observed / error, (1 - observed) / error, observed, error
    ).tolist()
    return value, (
        max(0, min(low, observed - reach)),
        min(1, max(high, observed + reach) + _BINNING_BIAS),
    )


def _non_negative(counts: np.ndarray) -> np.ndarray:
    """Returns counts with none below zero. Clipping would add patients to every empty bin."""
    rising = np.apply_along_axis(lambda row: isotonic_regression(row).x, -1, counts.cumsum(axis=-1))
    return np.diff(rising.clip(0), prepend=0).clip(0)


def _edges(bins: int) -> np.ndarray:
    return np.sinh(np.linspace(-1, 1, bins - 1) * _OUTER_EDGE[bins])


def _centres(bins: int) -> np.ndarray:
    return np.sinh((np.arange(bins) - (bins - 1) / 2) * 2 * _OUTER_EDGE[bins] / (bins - 2))


def _threshold_logits(decision: Decision) -> np.ndarray:
    return logits_in(np.array(decision.thresholds or [decision.threshold]))


def _part_scales(classes: int) -> dict[str, float]:
    """Returns the factor on each part of a reply that keeps the whole's sensitivity at 1."""
    if classes == 2:
        return {"histograms": 1.0}
    return {"histograms": (0.8 / classes) ** 0.5, "confusion": 0.2**0.5}

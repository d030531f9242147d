"""Test scores and their intervals from what adds up over sites.

Each site weights its patients by Poisson draws, which is a bootstrap that needs no other site.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from oncofed.base.seeds import stream
from oncofed.metrics.histogram import BINS, CENTRES, bins_of, histogram
from oncofed.metrics.intervals import (
    SampleSizes,
    counts_in,
    from_resampled_gaps,
    from_resamples,
    patients_in,
)
from oncofed.metrics.records import Interval, Intervals, Measured, Scored, TestScores
from oncofed.metrics.scores import (
    Predictions,
    Scores,
    as_number,
    as_numbers,
    auc,
    confusion_matrix,
    from_confusion,
    from_ranks,
    losses,
    mean_of_defined,
    of_own_class,
    over_classes,
    ranked,
    ratio,
)

# In "coarse", "cells" and "losses", row 0 holds the plain sums, and each later row a resample's.
# "patients" holds the five counts of `patients_in`. With named classes (a multi-class outcome) each
# class has such sums against the rest, on an axis after any rows. Those also have a "confusion"
# matrix, and the rows of their joint loss in "entropy".
Sums = dict[str, np.ndarray]
_RESAMPLES, _AT_ONCE = 1000, 100
ROWS = _RESAMPLES + 1
_COARSE_BINS = 32  # for each class
MOST_EDGES = 2 * _COARSE_BINS
_AXIS_OF_CLASSES = {"histogram": 0, "patients": 0, "coarse": 1, "cells": 1, "losses": 1}


def zeros(edges: np.ndarray, classes: int = 0) -> Sums:
    """Returns the sums of no images. classes: how many are named."""
    rows = ROWS
    shapes = {"histogram": (2, BINS), "patients": (5,), "coarse": (rows, 2, len(edges) + 1)}
    binary = {
        n: np.zeros(s) for n, s in (shapes | {"cells": (rows, 4), "losses": (rows, 2)}).items()
    }
    if not classes:
        return binary
    return _joined([binary] * classes, np.zeros((classes, classes)), np.zeros(rows))


def add_up(predictions: Predictions, edges: np.ndarray, seed: int) -> Sums:
    """Returns one site's sums. edges: the fine bins at which a coarse bin starts."""
    if predictions.classes:  # under one seed, all have the same resamples
        return _joined(
            [add_up(binary, edges, seed) for binary in predictions.against_the_rest()],
            confusion_matrix(
                predictions.labels, predictions.predicted, len(predictions.classes)
            ).astype(float),
            _resampled_losses(of_own_class(predictions), seed)[:, 0],
        )
    logits, width = logit(predictions.probabilities), len(edges) + 1
    coarse = predictions.labels * width + np.searchsorted(edges, bins_of(logits), side="right")
    cells = 2 * predictions.labels + predictions.predicted
    table = _in_resamples(
        np.hstack([np.eye(2 * width)[coarse], np.eye(4)[cells]]), predictions, seed
    )
    return {
        "histogram": histogram(logits, predictions.labels),
        "patients": np.array(patients_in(predictions), float),
        "coarse": table[:, :-4].reshape(-1, 2, width),
        "cells": table[:, -4:],
        "losses": _resampled_losses(predictions, seed),
    }


def pairs_in(predictions: Predictions) -> np.ndarray:
    """Counts a site's rightly ranked pairs and all its pairs, for the AUC within sites.

    Both are in thousands, which keeps them within the range of a masked sum.
    """
    rows = []
    for binary in predictions.against_the_rest():
        pairs = binary.labels.sum() * (1 - binary.labels).sum() / 1000
        rows.append([auc(binary.labels, binary.probabilities) * pairs if pairs else 0, pairs])
    return np.array(rows, float)


def resampled_pairs(predictions: Predictions, seed: int) -> np.ndarray:
    """Returns `pairs_in` as it is and in every resample, as (rows, classes, 2)."""

    def pairs(binary: Predictions, weights: np.ndarray) -> np.ndarray:
        others, cancers = ranked(binary.labels, binary.probabilities, weights)
        right = (others * (cancers.cumsum(axis=-1) - cancers / 2)).sum(axis=-1)
        return np.stack([right, others.sum(axis=-1) * cancers.sum(axis=-1)], axis=-1) / 1000

    one_vs_rest = predictions.against_the_rest()
    return np.vstack(
        [
            np.stack([pairs(b, weights) for b in one_vs_rest], 1)
            for weights in _weights(predictions, seed)
        ]
    )


def _resampled_losses(predictions: Predictions, seed: int) -> np.ndarray:
    # Resamples use the loss at a bin's centre: many sums of exact ones would reveal each image's.
    centres = expit(CENTRES[bins_of(logit(predictions.probabilities))])
    table = _in_resamples(
        np.column_stack(losses(replace(predictions, probabilities=centres))), predictions, seed
    )
    table[0] = np.sum(losses(predictions), axis=1)
    return table


def _in_resamples(columns: np.ndarray, predictions: Predictions, seed: int) -> np.ndarray:
    """Sums (images, columns) as it is, and then in each resample of the patients."""
    return np.vstack([weights @ columns for weights in _weights(predictions, seed)])


def _weights(predictions: Predictions, seed: int) -> Iterator[np.ndarray]:
    """Yields batches of (resamples, images) weights, after one row of ones."""
    distinct, group_of = np.unique(predictions.groups, return_inverse=True)
    random = stream(seed, "poisson")
    yield np.ones((1, len(group_of)))
    for _ in range(_RESAMPLES // _AT_ONCE):
        yield random.poisson(size=(_AT_ONCE, len(distinct)))[:, group_of].astype(float)


def _joined(by_class: Sequence[Sums], confusion: np.ndarray, entropy: np.ndarray) -> Sums:
    stacks = {
        n: np.stack([part[n] for part in by_class], axis) for n, axis in _AXIS_OF_CLASSES.items()
    }
    return stacks | {"confusion": confusion, "entropy": entropy}


def against_the_rest(sums: Sums) -> list[Sums]:
    """Returns each named class's own sums, or else those of cancer."""
    if "confusion" not in sums:
        return [sums]
    return [
        {name: sums[name].take(label, axis) for name, axis in _AXIS_OF_CLASSES.items()}
        for label in range(len(sums["confusion"]))
    ]


def stacked(subgroups: Sequence[Sums]) -> Sums:
    """Stacks subgroups' sums. Fine histograms are left out: they would reveal a patient's group."""
    names = [name for name in subgroups[0] if name != "histogram"]
    return {name: np.stack([part[name] for part in subgroups]) for name in names}


def unstacked(sums: Sums) -> list[Sums]:
    """Returns each subgroup's sums. Its coarse bins stand in for any fine ones it lacks."""
    rows = (dict(zip(sums, arrays, strict=True)) for arrays in zip(*sums.values(), strict=True))
    return [{"histogram": row["coarse"][0]} | row for row in rows]


def edges_for(sums: Sums) -> np.ndarray:
    """Returns coarse bins that part each class's scores evenly."""
    shares = np.arange(1, _COARSE_BINS) / _COARSE_BINS
    rows = sums["histogram"].reshape(-1, 2, BINS).sum(axis=0)
    return np.unique([np.searchsorted(row.cumsum(), shares * row.sum()) + 1 for row in rows])


def resampled(sums: Sums) -> Scores:
    """Returns each score as it is, and then in every resample."""
    tn, fp, fn, tp = np.moveaxis(sums["cells"], -1, 0)
    images = tn + fp + fn + tp
    fine, coarse = (
        from_ranks(*np.moveaxis(sums[name][..., ::-1], -2, 0)) for name in ("histogram", "coarse")
    )
    # Coarse bins give a ranking score's spread, and the fine ones its value.
    scores = {name: (rows - rows[0] + fine[name]).clip(0, 1) for name, rows in coarse.items()}
    scores |= from_confusion(tn, fp, fn, tp)
    means = ratio(np.moveaxis(sums["losses"], -1, 0), images)
    scores |= dict(zip(("loss", "brier"), means, strict=True))
    if "confusion" not in sums:
        return scores
    return over_classes(scores, fn + tp) | {"loss": ratio(sums["entropy"], images[:, 0])}


def scored(sums: Sums) -> Scored:
    """Returns every score with its interval, as `intervals.scored` does from single images."""
    scores, support = resampled(sums), _support(sums)
    values = as_numbers({name: rows[0] for name, rows in scores.items()})
    patients = int(support.patients.max())
    resamples = {name: rows[1:] if patients > 1 else rows[:0] for name, rows in scores.items()}
    counts = counts_in(sums.get("confusion", support.cells), patients, is_named="confusion" in sums)
    ends = from_resamples(resamples, values, support)
    return Scored(test=TestScores.model_validate(values | counts), intervals=Intervals(**ends))


def unscored(n_classes: int) -> Scored:
    """Returns the scores of no images, which stand where a study discloses none."""
    return scored(zeros(np.zeros(0, int), n_classes))


def differences(one: Sums, other: Sums) -> tuple[dict[str, float | None], dict[str, Interval]]:
    """Returns one model's scores less another's, and their intervals.

    The sums must be of the same images and seed, which pairs their resamples.
    """
    subtracted = resampled(other)
    gaps = {name: rows - subtracted[name] for name, rows in resampled(one).items()}
    values = as_numbers({name: rows[0] for name, rows in gaps.items()})
    resamples = {name: rows[1:] for name, rows in gaps.items()}
    return values, from_resampled_gaps(resamples, values, _support(one))


def auc_within_sites(pairs: np.ndarray, sums: Sums, less: np.ndarray | None = None) -> Measured:
    """Returns the AUC within sites, or how far it exceeds another model's.

    pairs, less: totals of `resampled_pairs`. sums: of the same images.
    """
    aucs = mean_of_defined(ratio(*np.moveaxis(pairs, -1, 0)))
    if less is not None:
        aucs = aucs - mean_of_defined(ratio(*np.moveaxis(less, -1, 0)))
    value, to_interval = as_number(aucs[0]), from_resamples if less is None else from_resampled_gaps
    ends = to_interval({"auc": aucs[1:]}, {"auc": value}, _support(sums))
    return Measured(value=value, interval=ends["auc"])


def _support(sums: Sums) -> SampleSizes:
    return SampleSizes(sums["patients"].astype(int), sums["cells"][0])


def as_predictions(sums: Sums, site: str) -> Predictions:
    """Makes up a prediction for each image, at the centre of its bin, with the true confusion."""
    tn, fp, fn, tp = sums["cells"][0].astype(int)
    counts = sums["histogram"].astype(int)
    labels = np.repeat([0, 1], counts.sum(axis=1))
    probabilities = expit(np.tile(CENTRES, 2).repeat(counts.ravel()))
    predicted = np.resize(np.repeat([0, 1, 0, 1], [tn, fp, fn, tp]), len(labels))
    return Predictions(
        labels, probabilities, predicted, np.arange(len(labels)), np.full(len(labels), site)
    )


def occupied(sums: Sums) -> list[tuple[float, int, int]]:
    """Returns each occupied bin's probability, and its images without and with cancer."""
    used = sums["histogram"].any(axis=0)
    return list(
        zip(
            expit(CENTRES[used]).tolist(),
            *sums["histogram"][:, used].astype(int).tolist(),
            strict=True,
        )
    )

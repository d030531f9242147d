"""Test scores and their intervals from what adds up over sites.

Each site weights its patients by Poisson draws, which is a bootstrap that needs no other site.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from oncofed.base.seeds import stream
from oncofed.metrics.histogram import BINS, CENTRES, bins_of, histogram
from oncofed.metrics.intervals import from_resamples, patients_in
from oncofed.metrics.records import Intervals, Scored, TestScores
from oncofed.metrics.scores import (
    Predictions,
    Scores,
    as_numbers,
    from_confusion,
    from_ranks,
    losses,
    ratio,
)

# In "coarse", "cells" and "losses", row 0 holds the plain sums, and each later row a resample's.
Sums = dict[str, np.ndarray]
_RESAMPLES, _AT_ONCE = 1000, 100
_COARSE_BINS = 32  # for each class
MOST_EDGES = 2 * _COARSE_BINS
_CELLS = ("tn", "fp", "fn", "tp")


def zeros(edges: np.ndarray) -> Sums:
    """The sums of no images."""
    rows = _RESAMPLES + 1
    shapes = {"histogram": (2, BINS), "patients": (5,), "coarse": (rows, 2, len(edges) + 1)}
    return {n: np.zeros(s) for n, s in (shapes | {"cells": (rows, 4), "losses": (rows, 2)}).items()}


def add_up(found: Predictions, edges: np.ndarray, seed: int) -> Sums:
    """One site's sums. edges: the fine bins at which a coarse bin starts."""
    logits, width = logit(found.probabilities), len(edges) + 1
    coarse = found.labels * width + np.searchsorted(edges, bins_of(logits), side="right")
    cells = 2 * found.labels + found.predicted
    # Many weightings of exact losses could be solved for each image's. These tell only its bin.
    binned = losses(replace(found, probabilities=expit(CENTRES[bins_of(logits)])))
    columns = np.column_stack([np.eye(2 * width)[coarse], np.eye(4)[cells], *binned])
    distinct, group_of = np.unique(found.groups, return_inverse=True)
    random, rows = stream(seed, "poisson"), []
    for batch in range(_RESAMPLES // _AT_ONCE + 1):
        weights = (
            random.poisson(size=(_AT_ONCE, len(distinct))) if batch else np.ones((1, len(distinct)))
        )
        rows.append(weights[:, group_of].astype(float) @ columns)
    table = np.vstack(rows)
    table[0, -2:] = np.sum(losses(found), axis=1)
    return {
        "histogram": histogram(logits, found.labels),
        "patients": np.array(patients_in(found), float),
        "coarse": table[:, :-6].reshape(-1, 2, width),
        "cells": table[:, -6:-2],
        "losses": table[:, -2:],
    }


def total(parts: Iterable[Sums]) -> Sums:
    first, *rest = parts
    return {name: sum((part[name] for part in rest), array) for name, array in first.items()}


def stacked(subgroups: Sequence[Sums]) -> Sums:
    """Without the fine histograms, whose bins would tie one image's subgroups to each other."""
    names = [name for name in subgroups[0] if name != "histogram"]
    return {name: np.stack([own[name] for own in subgroups]) for name in names}


def unstacked(sums: Sums) -> list[Sums]:
    """Each subgroup's sums. Its coarse bins stand in for the fine ones."""
    rows = (dict(zip(sums, own, strict=True)) for own in zip(*sums.values(), strict=True))
    return [own | {"histogram": own["coarse"][0]} for own in rows]


def edges_for(sums: Sums) -> np.ndarray:
    """Coarse bins that part each class's scores evenly."""
    shares = np.arange(1, _COARSE_BINS) / _COARSE_BINS
    ends = [np.searchsorted(row.cumsum(), shares * row.sum()) + 1 for row in sums["histogram"]]
    return np.unique(ends)


def resampled(sums: Sums) -> Scores:
    """Each score as it is, and then in every resample."""
    images = sums["cells"].sum(axis=1)
    fine = from_ranks(*sums["histogram"][:, ::-1])
    coarse = from_ranks(*sums["coarse"][..., ::-1].swapaxes(0, 1))
    # Coarse bins give a ranking score's spread, and the fine ones its value.
    scores = {name: (rows - rows[0] + fine[name]).clip(0, 1) for name, rows in coarse.items()}
    scores |= from_confusion(*sums["cells"].T)
    scores |= dict(zip(("loss", "brier"), ratio(sums["losses"].T, images), strict=True))
    return scores


def scored(sums: Sums) -> Scored:
    """Every score with its interval, as `intervals.scored` gives them from single images."""
    scores = resampled(sums)
    values = as_numbers({name: rows[0] for name, rows in scores.items()})
    patients = sums["patients"].astype(int).tolist()
    resamples = {name: rows[1:] if patients[0] > 1 else rows[:0] for name, rows in scores.items()}
    counts = dict(zip(_CELLS, sums["cells"][0].astype(int).tolist(), strict=True))
    counts |= {"images": sum(counts.values()), "groups": patients[0]}
    ends = from_resamples(resamples, values, patients, [counts[name] for name in _CELLS])
    return Scored(test=TestScores.model_validate(values | counts), intervals=Intervals(**ends))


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
    """For each bin that has images: its probability, and how many without and with cancer."""
    used = sums["histogram"].any(axis=0)
    return list(
        zip(
            expit(CENTRES[used]).tolist(),
            *sums["histogram"][:, used].astype(int).tolist(),
            strict=True,
        )
    )

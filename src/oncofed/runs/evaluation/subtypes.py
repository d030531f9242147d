"""Gives the sensitivity for each of the classes that were pooled into cancer."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from oncofed.base.grouping import gather
from oncofed.data.columns.subgroups import BLANK, OTHER
from oncofed.data.sources.labels import plain
from oncofed.metrics.intervals import exact_interval
from oncofed.metrics.records import Measured
from oncofed.metrics.scores import Predictions
from oncofed.runs.evaluation.confounders import subgroups_by_column
from oncofed.runs.predictions import ImagePredictions
from oncofed.runs.results.model import Subtype

_MOST_SUBTYPES = 12
FEWEST_PATIENTS = 5  # in a row of a report, which must single no patient out


def subtypes_among(tested: ImagePredictions) -> dict[str, Subtype]:
    """Goes by the labels as they were written, or else by a column that divides those further."""
    predictions = tested.predictions
    if predictions.classes:
        return {}
    cancers = np.flatnonzero(predictions.labels).tolist()
    spellings = gather(cancers, lambda row: plain(tested.images[row].class_name)).values()
    parts = {tested.images[rows[0]].class_name: rows for rows in spellings}
    candidates = chain([parts], _by_finer_columns(tested))
    parts = next(filter(None, (_if_kinds(parts, predictions) for parts in candidates)), {})
    subtypes = {}
    for name, rows in sorted(parts.items()):
        share, patients = predictions.predicted[rows].mean(), len(set(predictions.groups[rows]))
        low, high = exact_interval(share * patients, patients)
        sensitivity = Measured(value=float(share), interval=(float(low), float(high)))
        subtypes[name] = Subtype(images=len(rows), patients=patients, sensitivity=sensitivity)
    return subtypes


def _if_kinds(parts: dict[str, list[int]], predictions: Predictions) -> dict[str, list[int]]:
    """Returns the parts that are large enough, unless they may be each site's word for cancer."""
    sites = [site for rows in parts.values() for site in set(predictions.sites[rows])]
    if len(parts) > _MOST_SUBTYPES or len(set(sites)) == len(sites):
        return {}
    patients = {name: len(set(predictions.groups[rows])) for name, rows in parts.items()}
    large = {name: rows for name, rows in parts.items() if patients[name] >= FEWEST_PATIENTS}
    return large if len(large) > 1 else {}


def _by_finer_columns(tested: ImagePredictions) -> Iterator[dict[str, list[int]]]:
    """Yields the cancers' rows by the values of each column whose every value has one label."""
    row_of = {id(image): row for row, image in enumerate(tested.images)}
    for column in subgroups_by_column(tested.images):
        known = {v: found for v, found in column.members.items() if v not in (BLANK, OTHER)}
        labels = {value: {image.label for image in found} for value, found in known.items()}
        if {0} in labels.values() and {0, 1} not in labels.values():
            yield {v: [row_of[id(i)] for i in known[v]] for v in known if labels[v] == {1}}

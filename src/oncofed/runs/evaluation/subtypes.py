"""Gives the sensitivity for each of the classes that were pooled into cancer."""

import numpy as np

from oncofed.base.grouping import gather
from oncofed.data.columns.subgroups import BLANK, OTHER
from oncofed.data.sources.labels import plain
from oncofed.metrics.intervals import exact_interval
from oncofed.metrics.records import Measured
from oncofed.runs.evaluation.confounders import subgroups_by_column
from oncofed.runs.predictions import ImagePredictions
from oncofed.runs.results.model import Subtype

_MOST_SUBTYPES = 12
_FEWEST_PATIENTS = 5  # of a value that no user named, which might else single a patient out


def subtypes_among(tested: ImagePredictions) -> dict[str, Subtype]:
    """Goes by the labels as they were written, or else by a column that divides those further."""
    predictions = tested.predictions
    if predictions.classes:
        return {}
    cancers = np.flatnonzero(predictions.labels).tolist()
    spellings = gather(cancers, lambda row: plain(tested.images[row].class_name)).values()
    parts = {tested.images[rows[0]].class_name: rows for rows in spellings}
    if len(parts) < 2:
        parts = _by_finer_column(tested)
    subtypes = {}
    for name, rows in sorted(parts.items()) if len(parts) <= _MOST_SUBTYPES else ():
        share, patients = predictions.predicted[rows].mean(), len(set(predictions.groups[rows]))
        low, high = exact_interval(share * patients, patients)
        sensitivity = Measured(value=float(share), interval=(float(low), float(high)))
        subtypes[name] = Subtype(images=len(rows), patients=patients, sensitivity=sensitivity)
    return subtypes


def _by_finer_column(tested: ImagePredictions) -> dict[str, list[int]]:
    """Returns the cancers' rows, by the first column that names several kinds of cancer.

    Each value of such a column belongs to one label, and some value to the other label.
    """
    row_of = {id(image): row for row, image in enumerate(tested.images)}
    for column in subgroups_by_column(tested.images):
        known = {
            v: found for v, found in column.members.items() if found and v not in (BLANK, OTHER)
        }
        labels = {value: {image.label for image in found} for value, found in known.items()}
        parts = {
            value: [row_of[id(image)] for image in found]
            for value, found in known.items()
            if labels[value] == {1} and len({image.group for image in found}) >= _FEWEST_PATIENTS
        }
        if len(parts) > 1 and {0} in labels.values() and {0, 1} not in labels.values():
            return parts
    return {}

"""Adds the scores of subgroups to a model's results. It needs the predictions, and no model."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from oncofed.data.records import Image
from oncofed.data.subgroups import BLANK, Subgroups
from oncofed.metrics.heterogeneity import TESTED, heterogeneity
from oncofed.metrics.intervals import scored
from oncofed.metrics.scores import Predictions
from oncofed.runs.results.model import ModelResults, SubgroupTest

_Results = TypeVar("_Results", bound=ModelResults)


def with_subgroups(
    results: _Results,
    columns: Sequence[Subgroups],
    images: Sequence[Image],
    predictions: Predictions,
    seed: int,
) -> _Results:
    """images: those of the predictions, in their order."""
    if not columns:
        return results
    scores, found = {}, {}
    for subgroups in columns:
        value_of = {image: value for value, own in subgroups.members.items() for image in own}
        values = np.array([value_of[image] for image in images], object)
        parts = {value: predictions.only(values == value) for value in subgroups.members}
        scores[subgroups.column] = {value: scored(own, seed) for value, own in parts.items()}
        parts.pop(BLANK, None)
        found[subgroups.column] = {score: heterogeneity(score, parts) for score in TESTED}
    made = sum(p is not None for own in found.values() for p, _ in own.values())
    tests = {
        column: {
            score: SubgroupTest(p=None if p is None else min(1.0, p * made), compared=compared)
            for score, (p, compared) in own.items()
        }
        for column, own in found.items()
    }
    return results.model_copy(update={"subgroups": scores, "subgroup_tests": tests})

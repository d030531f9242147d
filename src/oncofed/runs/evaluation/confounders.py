"""Finds columns of the table that explain much of a score, such as a subtype behind a mutation.

A model that only sees the subtype ranks patients of different subtypes well, and those of one
subtype by chance. So the AUC on pairs that agree in a column shows what the image adds to it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.data.columns.subgroups import BLANK, OTHER, Subgroups, subgroups_of
from oncofed.data.records import Image
from oncofed.data.survival.leakage import is_follow_up
from oncofed.data.tables.sheet import column_key
from oncofed.metrics.intervals import intervals
from oncofed.metrics.records import Measured, Scored
from oncofed.metrics.scores import Predictions, as_number, mean_of_defined, ratio, within_sites
from oncofed.metrics.shortcuts import has_some_skill, site_aucs
from oncofed.runs.predictions import ImagePredictions
from oncofed.runs.results.model import Confounder

_LEAST_LOSS = 1 / 3  # of the AUC's margin over chance
LEAST_PAIRS = 0.02  # of all pairs. With fewer, the column only restates the label.
FEWEST_A_VALUE = 10  # images, on average. With fewer, the column is an ID.
MOST_SHOWN = 3


def confounders_among(tested: ImagePredictions, auc: float | None, seed: int) -> list[Confounder]:
    """Tries every column of the tested images' tables, and returns the strongest first."""
    predictions, found = tested.predictions, []
    if auc is None or not has_some_skill(auc):
        return []
    for column, values in columns_of_few_values(tested.images):
        by_value = replace(predictions, sites=values)
        if _is_worth_trying(by_value):
            alone, within = _aucs_by_value(by_value)
            if alone is not None and within is not None and explains(auc, alone, within):
                found.append((within, column, alone, by_value))
    return [
        Confounder(
            column=column,
            alone=alone,
            within=Measured(value=within, interval=intervals(by_value, seed, within_sites)["auc"]),
        )
        for within, column, alone, by_value in sorted(found, key=lambda f: f[:2])[:MOST_SHOWN]
    ]


def confounders_in(
    subgroups: Mapping[str, Mapping[str, Scored]], auc: float | None
) -> list[Confounder]:
    """Does the same from the subgroups' scores of a yes-or-no outcome, which real sites give."""
    found = []
    for column, by_value in subgroups.items():
        parts = [scored for value, scored in by_value.items() if value not in (BLANK, OTHER)]
        if auc is None or len(parts) < 2 or any(len(part.test.sizes) != 2 for part in parts):
            continue
        sizes = np.array([part.test.sizes for part in parts], float)
        rates, pairs = ratio(sizes[:, 1], sizes.sum(axis=1)), sizes.prod(axis=1)
        order = np.sign(np.nan_to_num(np.subtract.outer(rates, rates)))
        alone = as_number((1 + ratio(sizes[:, 1] @ order @ sizes[:, 0], sizes.sum(0).prod())) / 2)
        ends = np.array([(p.test.auc, *(p.intervals.auc or (None, None))) for p in parts], float)
        within = as_number(mean_of_defined(ends[:, 0], pairs))
        if alone is not None and within is not None and explains(auc, alone, within):
            shares = pairs * np.isfinite(ends[:, 0]) / pairs[np.isfinite(ends[:, 0])].sum()
            # Zou and Donner's (2008) recovery of a mean's interval from those of its terms.
            low, high = np.linalg.norm(shares * np.nan_to_num(ends.T[1:] - ends.T[0]), axis=1)
            measured = Measured(value=within, interval=(within - low, within + high))
            found.append(Confounder(column=column, alone=alone, within=measured))
    return sorted(found, key=lambda confounder: confounder.within.value or 0)[:MOST_SHOWN]


def explains(auc: float, alone: float, within: float) -> bool:
    """Says whether a column explains much of a score. alone: the column's. within: the model's."""
    return has_some_skill(min(auc, alone)) and auc - within > _LEAST_LOSS * (auc - 0.5)


def subgroups_by_column(images: Sequence[Image]) -> Iterator[Subgroups]:
    """Yields the subgroups of each column that sorts the images into a few."""
    headings = {column_key(name): name for image in images for name in image.cells if name}
    # What came of the disease later is no cause of what the images show.
    for heading in filterfalse(is_follow_up, headings.values()):
        with suppress(OncofedError):  # such as a column with too many values
            yield from subgroups_of(images, [heading])


def columns_of_few_values(images: Sequence[Image]) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each such column but the site's, which has its own check, with each image's group."""
    sites = np.unique([image.site for image in images], return_inverse=True)[1]
    for column in subgroups_by_column(images):
        place = {id(i): n for n, members in enumerate(column.members.values()) for i in members}
        values = np.array([place[id(image)] for image in images])
        pairs = set(zip(values, sites, strict=True))
        if not len(pairs) == len(set(sites)) == len(set(values)):
            yield column.column, values


def _is_worth_trying(by_value: Predictions) -> bool:
    counts = np.zeros((by_value.sites.max() + 1, by_value.labels.max() + 1))
    np.add.at(counts, (by_value.sites, by_value.labels), 1)

    def pairs(rows: np.ndarray) -> float:
        return float((rows.sum(axis=-1) ** 2 - (rows**2).sum(axis=-1)).sum())

    has_pairs = pairs(counts) > LEAST_PAIRS * pairs(counts.sum(axis=0))
    return has_pairs and counts.sum() >= FEWEST_A_VALUE * len(counts)


def _aucs_by_value(by_value: Predictions) -> tuple[float | None, float | None]:
    """Returns the AUC of knowing only the value, and the model's on pairs that share one."""
    questions = by_value.against_the_rest()
    rates = {
        value: [question.labels[by_value.sites == value].mean() for question in questions]
        for value in np.unique(by_value.sites)
    }
    return site_aucs(questions, rates)

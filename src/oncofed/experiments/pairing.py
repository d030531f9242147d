"""Compares two finished runs, on the test images that they share."""

from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from oncofed.base.errors import OncofedError
from oncofed.base.files import rows_in
from oncofed.base.formats import Record
from oncofed.base.wording import counted
from oncofed.metrics.heterogeneity import TESTED
from oncofed.metrics.intervals import scored
from oncofed.metrics.records import Intervals, Measured, Scored, ScoreValues
from oncofed.metrics.scores import Predictions
from oncofed.metrics.significance import paired_p
from oncofed.runs import folder as files
from oncofed.runs.evaluation.others import compared
from oncofed.runs.folder import RunFolder
from oncofed.runs.predictions import StoredPredictions, read_predictions
from oncofed.runs.results.model import AucWithinSites


class Pairing(Record):
    """Two models on the same images. A difference is the first one's score less the second's."""

    first: Scored
    second: Scored
    difference: ScoreValues
    intervals: Intervals
    p: dict[str, float | None]
    notes: list[str]
    auc_within_sites: AucWithinSites | None = None  # if the first run has several sites

    def table_rows(self) -> list[dict[str, Any]]:
        """Returns each score of both models, with their difference and its interval."""
        scores = {}
        if within := self.auc_within_sites:
            scores["within_site_auc"] = within.ours.value, within.theirs.value, within.gain
        for name, value in self.difference:
            difference = Measured(value=value, interval=self.intervals[name])
            scores[name] = self.first.test[name], self.second.test[name], difference
        return [
            {"score": name, "first": first, "second": second, "difference": gap.value}
            | {end: gap.cells[end] for end in ("low", "high")}
            | {"p": self.p.get(name)}
            for name, (first, second, gap) in scores.items()
            if gap.value is not None
        ]


def compare_runs(first: RunFolder, second: RunFolder) -> Pairing:
    stored = list(map(_predictions_of, (first, second)))
    shared, notes = _shared_rows(*(run.paths for run in stored))
    if not len(shared[0]):
        raise OncofedError(
            f"{first.path} and {second.path} share no test image. Train both with the same DATA "
            "and --seed, or with --folds; or evaluate both on the same images."
        )
    one, other = (run.predictions.only(rows) for run, rows in zip(stored, shared, strict=True))
    if sorted(one.classes) != sorted(other.classes):
        raise OncofedError(
            f"{first.path} and {second.path} tell other classes apart, so they answer different "
            "questions. Give both the same --classes."
        )
    if one.classes != other.classes:
        order = np.array(list(map(other.classes.index, one.classes)))
        labels, calls = np.argsort(order)[[other.labels, other.predicted]]
        other = Predictions(
            labels, other.probabilities[:, order], calls, other.groups, other.sites, one.classes
        )
    if (differing := np.flatnonzero(one.labels != other.labels)).size:
        raise OncofedError(
            f"The two runs label {counted(len(differing), 'image')} differently, such as "
            f"{stored[0].paths[shared[0][differing[0]]]}, so they answer different questions. Give "
            "both the same labels and classes."
        )
    groups = _merged_groups(one.groups, other.groups)
    one, other = replace(one, groups=groups), replace(other, groups=groups, sites=one.sites)
    if any(len(run.paths) > len(groups) for run in stored):
        totals = " and ".join(f"{len(run.paths):,}" for run in stored)
        notes.append(
            f"They tested {totals} images, and every score here is on the {len(groups):,} in both."
        )
    paired = compared(one, other, seed=0)
    return Pairing(
        first=scored(one, seed=0),
        second=Scored(test=paired.test, intervals=paired.intervals),
        difference=paired.gain,
        intervals=paired.gain_intervals,
        p={score: paired_p(score, one, other) for score in TESTED},
        notes=notes,
        auc_within_sites=paired.auc_within_sites,
    )


def _predictions_of(folder: RunFolder) -> StoredPredictions:
    folder.refuse_several_outcomes()
    if not ((folder / files.METRICS).is_file() and (folder / files.PREDICTIONS).is_file()):
        raise OncofedError(
            f"{folder.path} is no finished run with a {files.PREDICTIONS}. Give the folder of a "
            "`train` or an `evaluate`; of a grid, one under runs/; of a real federation, a site's."
        )
    if any("risk" in row for row in rows_in(folder / files.PREDICTIONS)):
        raise OncofedError(
            f"{folder.path} is a run of survival, which this command cannot compare. --baselines "
            "and --covariate set such a model against others, within its own run."
        )
    return read_predictions(folder / files.PREDICTIONS)


def _shared_rows(first: list[str], second: list[str]) -> tuple[np.ndarray, list[str]]:
    """Returns the rows that name the same file, as (2, images), and a note if DATA has moved."""
    notes = []
    if set(first).isdisjoint(second):
        first, second = map(_below_common_folder, (first, second))
        # Other data sets may well share a few names, such as benign/1.png.
        if set(first) != set(second):
            return np.zeros((2, 0), int), []
        notes.append("Their images lie in different folders, and were paired by their names.")
    row_of = {path: row for row, path in enumerate(second)}
    pairs = [(row, row_of[path]) for row, path in enumerate(first) if path in row_of]
    return np.array(pairs).T, notes


def _below_common_folder(paths: list[str]) -> list[str]:
    parts = [PurePosixPath(path.replace("\\", "/")).parts for path in paths]
    common = next(
        (n for n, names in enumerate(zip(*parts, strict=False)) if len(set(names)) > 1), -1
    )
    return ["/".join(path_parts[common:]) for path_parts in parts]


def _merged_groups(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Returns groups that keep together what either run kept together."""
    first, second = (np.unique(groups, return_inverse=True)[1] for groups in (one, other))
    edges = coo_array((np.ones(len(first)), (first, second + len(first))), (2 * len(first),) * 2)
    return connected_components(edges, directed=False)[1][first]

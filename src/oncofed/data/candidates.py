"""Proposes the few pairs of images worth checking as copies, out of all pairs.

Each keypoint votes for the image that holds its nearest neighbour. Neighbours are sought only
within a cell of a coarse k-means partition, which keeps the cost near to linear.
"""

from collections.abc import Iterable

import numpy as np

from oncofed.data.cache import Arrays
from oncofed.data.matching import MIRROR, unit_descriptors
from oncofed.seeds import stream

_DIMENSIONS = 48
_CELL_SIZE = 500  # keypoints
_MOST_CELLS = 4096
_BLOCK = 4096  # rows of a product at once, to bound memory
_FEWEST_VOTES = 2


class KeypointIndex:
    def __init__(self, sketches: Iterable[Arrays]) -> None:
        stored = [sketch["descriptors"] for sketch in sketches]
        self._images = len(stored)
        self._owners = np.repeat(np.arange(len(stored)), [len(rows) for rows in stored])
        self._descriptors = np.concatenate(stored)
        del stored
        self._cells: list[np.ndarray] = []
        if not (total := len(self._owners)):
            return
        cells = min(max(1, total // _CELL_SIZE), _MOST_CELLS)
        chosen = stream(0, "keypoints").choice(total, min(total, 30 * cells + 2000), replace=False)
        sample = self._unit(chosen)
        # A descriptor and its mirror image have the same sum, so they fall into one cell.
        self._axes = _principal_axes(sample + sample[:, MIRROR])
        centres = _k_means(self._either_way(sample), cells)
        cell_of = np.concatenate(
            [
                _nearest(self._either_way(self._unit(slice(start, start + _BLOCK))), centres)
                for start in range(0, total, _BLOCK)
            ]
        )
        order = np.argsort(cell_of, kind="stable")
        self._cells = np.split(order, np.flatnonzero(np.diff(cell_of[order])) + 1)

    def pairs(self, groups: np.ndarray, per_image: int) -> list[tuple[int, int]]:
        """Each image's likeliest copies outside its group, the most promising pairs first."""
        ballots = [
            self._ballots(cell[start : start + _BLOCK], groups)
            for cell in self._cells
            for start in range(0, len(cell), _BLOCK)
        ]
        if not ballots:
            return []
        codes, votes = np.unique(np.concatenate(ballots), return_counts=True)
        codes, votes = codes[votes >= _FEWEST_VOTES], votes[votes >= _FEWEST_VOTES]
        taken = np.zeros(self._images, int)
        pairs = []
        for code in codes[np.argsort(-votes, kind="stable")].tolist():
            one, other = divmod(code, self._images)
            if min(taken[one], taken[other]) < per_image:
                taken[[one, other]] += 1
                pairs.append((one, other))
        return pairs

    def _ballots(self, cell: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """One coded pair of images for each keypoint whose neighbour stands out."""
        descriptors, owners = self._unit(cell), self._owners[cell]
        similarity = descriptors @ descriptors.T
        np.maximum(similarity, descriptors @ descriptors[:, MIRROR].T, out=similarity)
        similarity[groups[owners, None] == groups[owners]] = -1
        nearest = similarity.argmax(axis=1)
        closest = similarity[np.arange(len(cell)), nearest]
        one, other = owners[closest > 0], owners[nearest[closest > 0]]
        return np.minimum(one, other) * self._images + np.maximum(one, other)

    def _unit(self, rows: np.ndarray | slice) -> np.ndarray:
        return unit_descriptors({"descriptors": self._descriptors[rows]})

    def _either_way(self, descriptors: np.ndarray) -> np.ndarray:
        return descriptors @ (self._axes + self._axes[MIRROR])


def _principal_axes(sample: np.ndarray) -> np.ndarray:
    centred = sample - sample.mean(axis=0)
    return np.linalg.eigh(centred.T @ centred)[1][:, -_DIMENSIONS:]


def _k_means(sample: np.ndarray, count: int) -> np.ndarray:
    centres = sample[:count].copy()
    for _ in range(4):
        cells = np.concatenate(
            [_nearest(sample[i : i + _BLOCK], centres) for i in range(0, len(sample), _BLOCK)]
        )
        np.add.at(centres, cells, sample)  # the old centre stays in, so no cell is empty
        centres /= 1 + np.bincount(cells, minlength=count)[:, None]
    return centres


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    closeness = points @ centres.T
    closeness -= (centres**2).sum(axis=1) / 2
    return closeness.argmax(axis=1)

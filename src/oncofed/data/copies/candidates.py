"""Proposes the few pairs of images worth checking as copies, out of all pairs.

Each keypoint votes for the image that holds its nearest neighbour. Neighbours are sought only
within a cell of a k-means tree, which keeps the cost linear. Arrays with a row for each keypoint
are memory-mapped.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from oncofed.base.progress import Each
from oncofed.base.seeds import stream
from oncofed.data.copies.matching import MIRROR, unit_descriptors
from oncofed.data.images.cache import Arrays, Cache

_DIMENSIONS = 48
_CELL_SIZE = 500  # keypoints
_MOST_CELLS = 1024  # at one level of the tree
_BLOCK = 4096  # rows of a product at once, to bound memory
_IMAGES_AT_ONCE = 2048  # whose votes are counted
_FEWEST_VOTES = 2


class KeypointIndex:
    """The keypoints of all images, sorted into the cells of a k-means tree."""

    def __init__(self, sketches: Iterable[Arrays], cache: Cache, each: Each) -> None:
        self._cache, self._each, counts = cache, each, []

        def descriptors() -> Iterator[np.ndarray]:
            for sketch in sketches:
                counts.append(len(sketch["descriptors"]))
                yield sketch["descriptors"]

        self._descriptors = cache.mapped(descriptors(), np.uint8).reshape(-1, len(MIRROR))
        self._images, self._starts = len(counts), np.cumsum([0, *counts])
        self._bounds = [0]  # of each cell, in `_rows`

        def cells() -> Iterator[np.ndarray]:
            for cell in self._divide(range(len(self._descriptors))) if sum(counts) else ():
                self._bounds.append(self._bounds[-1] + len(cell))
                yield cell

        self._rows = cache.mapped(cells(), np.int64)

    def _divide(self, rows: range | np.ndarray) -> Iterator[np.ndarray]:
        """Splits rows into cells of like keypoints, none above a block.

        A range stands for all rows.
        """

        def rows_at(indices: np.ndarray) -> np.ndarray:
            return indices if isinstance(rows, range) else rows[indices]

        total = len(rows)
        n_cells = max(1, total // _CELL_SIZE)
        is_leaf = n_cells <= _MOST_CELLS
        n_cells = n_cells if is_leaf else min(2 * n_cells // _MOST_CELLS, _MOST_CELLS)
        chosen = stream(0, "keypoints").choice(
            total, min(total, 30 * n_cells + 2000), replace=False
        )
        sample = self._unit(rows_at(chosen))
        # A descriptor and its mirror image have the same sum, so they fall into one cell.
        axes = _principal_axes(sample + sample[:, MIRROR])
        axes = axes + axes[MIRROR]
        centres, cell_of = _k_means(sample @ axes, n_cells), np.empty(total, np.int16)

        def assign(start: int) -> None:
            indices = np.arange(start, min(start + _BLOCK, total))
            cell_of[indices] = _nearest(self._unit(rows_at(indices)) @ axes, centres)

        list(self._each(assign, range(0, total, _BLOCK)))
        for cell in range(n_cells):
            members = rows_at(np.flatnonzero(cell_of == cell))
            if is_leaf or len(members) in (0, total):
                yield from (members[i : i + _BLOCK] for i in range(0, len(members), _BLOCK))
            else:
                yield from self._divide(members)

    def pairs(self, groups: np.ndarray, per_image: int) -> list[tuple[int, int]]:
        """Returns each image's likeliest copies outside its group, the best pairs first."""
        cells = [self._rows[start:end] for start, end in pairwise(self._bounds)]
        of_cells = self._each(partial(self._ballots, groups=groups), cells)
        ballots = self._cache.mapped(of_cells, np.int64)
        counted = [self._count(ballots, first) for first in range(0, self._images, _IMAGES_AT_ONCE)]
        codes, votes = map(np.concatenate, zip(*counted, strict=True))
        taken, pairs = [0] * self._images, []
        for code in map(int, codes[np.argsort(-votes, kind="stable")]):
            one, other = divmod(code, self._images)
            if min(taken[one], taken[other]) < per_image:
                taken[one] += 1
                taken[other] += 1
                pairs.append((one, other))
        return pairs

    def _count(self, ballots: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the coded pairs that have enough votes, and their votes, from this image on."""
        low, high = first * self._images, (first + _IMAGES_AT_ONCE) * self._images
        batches = np.array_split(ballots, len(ballots) // 2**20 + 1)
        in_range = np.concatenate([batch[(low <= batch) & (batch < high)] for batch in batches])
        codes, votes = np.unique(in_range, return_counts=True)
        return codes[votes >= _FEWEST_VOTES], votes[votes >= _FEWEST_VOTES].astype(np.int16)

    def _ballots(self, cell: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Returns one coded pair of images for each keypoint whose neighbour stands out."""
        descriptors, owners = self._unit(cell), np.searchsorted(self._starts, cell, "right") - 1
        similarity = descriptors @ descriptors.T
        np.maximum(similarity, descriptors @ descriptors[:, MIRROR].T, out=similarity)
        similarity[groups[owners, None] == groups[owners]] = -1
        nearest = similarity.argmax(axis=1)
        closest = similarity[np.arange(len(cell)), nearest]
        one, other = owners[closest > 0], owners[nearest[closest > 0]]
        return np.minimum(one, other) * self._images + np.maximum(one, other)

    def _unit(self, rows: np.ndarray) -> np.ndarray:
        return unit_descriptors({"descriptors": self._descriptors[rows]})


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

"""Finds which images are rotated, flipped, zoomed or retouched copies, and which overlap."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from threadpoolctl import threadpool_limits

from oncofed.base.progress import Each, bar
from oncofed.data.copies.candidates import KeypointIndex
from oncofed.data.copies.matching import relation_of
from oncofed.data.images.cache import Arrays, Cache
from oncofed.data.images.pixels import SKETCH, load
from oncofed.data.records import Image

# These are the candidates per image in each pass. Later passes look past the copies already found.
_PASSES = (6, 4, 4)
_PAIRS_AT_ONCE = 128
_MOST_THREADS = 4  # since part of the work holds Python's lock


@dataclass(frozen=True)
class Similarity:
    """Two cluster numbers for each image: one that its copies share, and one for overlaps too."""

    families: list[int]  # with its copies
    fields: list[int]  # with its copies and overlapping neighbours, and theirs in turn

    def of_first(self, count: int) -> "Similarity":
        return Similarity(self.families[:count], self.fields[:count])

    def parted(self, alone: Sequence[bool]) -> "Similarity":
        """Returns a copy in which each image that is marked `alone` is like no other."""

        def renumbered(numbers: list[int]) -> list[int]:
            return [-1 - index if alone[index] else n for index, n in enumerate(numbers)]

        return Similarity(renumbered(self.families), renumbered(self.fields))


def find_copies(images: Sequence[Image], cache: Cache, *, search: bool, threads: int) -> Similarity:
    """Clusters the images.

    Identical pictures need no search; a featureless one is like no other.
    """
    by_picture = {image.info.picture: image for image in images if not image.info.is_featureless}
    pictures = sorted(by_picture)  # so that neither names nor their order matter
    clusters = dict.fromkeys(("families", "fields"), np.arange(len(pictures)))
    if search and len(pictures) > 1:
        distinct = [by_picture[picture] for picture in pictures]
        # Each product is too small to share out: on a busy machine, that costs sevenfold.
        with (
            threadpool_limits(1, user_api="blas"),
            ThreadPoolExecutor(min(threads, _MOST_THREADS)) as pool,
        ):
            compute = partial(_search, distinct, cache, pool.map)
            clusters = cache.arrays(("copies", *pictures), compute)

    def by_image(numbers: np.ndarray) -> list[int]:
        lookup = dict(zip(pictures, numbers.tolist(), strict=True))
        return [lookup.get(image.info.picture, -1 - index) for index, image in enumerate(images)]

    return Similarity(by_image(clusters["families"]), by_image(clusters["fields"]))


def _search(images: list[Image], cache: Cache, each: Each) -> Arrays:
    def sketch_of(index: int) -> Arrays:
        return load(images[index], cache, SKETCH)

    def relation_in(pair: tuple[int, int]) -> str | None:
        return relation_of(*map(sketch_of, pair))

    indices = range(len(images))
    keypoints = KeypointIndex(map(sketch_of, indices), cache, each)
    families, fields = DisjointSet(indices), DisjointSet(indices)
    checked = set[tuple[int, int]]()
    for number, per_image in enumerate(_PASSES, start=1):
        before = fields.n_subsets
        pairs = keypoints.pairs(np.array([fields[i] for i in indices]), per_image)
        with bar(f"Looking for copies (pass {number})", len(pairs)) as advance:
            for start in range(0, len(pairs), _PAIRS_AT_ONCE):
                batch = pairs[start : start + _PAIRS_AT_ONCE]
                unknown = [p for p in batch if not (p in checked or fields.connected(*p))]
                checked.update(unknown)
                for pair, relation in zip(unknown, each(relation_in, unknown), strict=True):
                    # Only the first link between two clusters counts, whatever the batches are.
                    if relation and fields.merge(*pair) and relation == "copies":
                        families.merge(*pair)
                advance(len(batch))
        if fields.n_subsets == before:
            break
    return {
        "families": np.array([families[i] for i in indices]),
        "fields": np.array([fields[i] for i in indices]),
    }

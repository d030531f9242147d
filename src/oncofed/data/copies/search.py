"""Finds which images are rotated, flipped, zoomed or retouched copies of each other."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from threadpoolctl import threadpool_limits

from oncofed.base.progress import bar
from oncofed.data.copies.candidates import KeypointIndex
from oncofed.data.copies.matching import are_copies
from oncofed.data.images.cache import Arrays, Cache
from oncofed.data.images.pixels import SKETCH, load
from oncofed.data.records import Image

# Candidates per image in each pass. Later passes look past the copies already found.
_PASSES = (6, 4, 4)


def find_copies(images: Sequence[Image], cache: Cache, *, search: bool) -> list[int]:
    """A number for each image, shared with its copies. Identical pictures need no search."""
    by_picture = {image.info.picture: image for image in images}
    pictures = sorted(by_picture)  # so that neither names nor their order matter
    families = np.arange(len(pictures))
    if search and len(pictures) > 1:
        distinct = [by_picture[picture] for picture in pictures]
        # The products are small: more threads gain nothing, and on a busy machine cost sevenfold.
        with threadpool_limits(1, user_api="blas"):
            found = cache.arrays(("copies", *pictures), partial(_search, distinct, cache))
        families = found["family"]
    family_of = dict(zip(pictures, families.tolist(), strict=True))
    return [family_of[image.info.picture] for image in images]


def _search(images: list[Image], cache: Cache) -> Arrays:
    def sketch_of(index: int) -> Arrays:
        return load(images[index], cache, SKETCH)

    indices = range(len(images))
    keypoints = KeypointIndex(map(sketch_of, indices), cache)
    families = DisjointSet(indices)
    checked = set()
    for number, per_image in enumerate(_PASSES, start=1):
        before = families.n_subsets
        pairs = keypoints.pairs(np.array([families[i] for i in indices]), per_image)
        with bar(f"Looking for copies, pass {number}", len(pairs)) as advance:
            for one, other in pairs:
                advance(1)
                if families.connected(one, other) or (one, other) in checked:
                    continue
                checked.add((one, other))
                if are_copies(sketch_of(one), sketch_of(other)):
                    families.merge(one, other)
        if families.n_subsets == before:
            break
    return {"family": np.array([families[i] for i in indices])}

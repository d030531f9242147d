"""Joins each patient's images and all their copies into groups, which no split may part."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from oncofed.base.grouping import gather
from oncofed.base.seeds import derive
from oncofed.data.records import Image


def with_groups(images: Sequence[Image], families: Sequence[int]) -> list[Image]:
    """The images, with groups numbered from 1. A patient's ID holds only within its DATA."""
    joined = DisjointSet(range(len(images)))
    first: dict[object, int] = {}
    for index, (image, family) in enumerate(zip(images, families, strict=True)):
        joined.merge(index, first.setdefault(family, index))
        if image.patient:
            joined.merge(index, first.setdefault((image.source, image.patient), index))
    # Numbered by pixels, so that renaming or reordering files changes nothing.
    numbers: dict[int, int] = {}
    for index in sorted(range(len(images)), key=lambda index: images[index].info.picture):
        numbers.setdefault(joined[index], len(numbers) + 1)
    return [replace(image, group=numbers[joined[index]]) for index, image in enumerate(images)]


def shuffled_groups(images: Iterable[Image], seed: int, purpose: str) -> list[list[Image]]:
    """The groups in a random order that depends on the seed and their pixels alone."""
    groups = gather(images, lambda image: image.group).values()
    return sorted(groups, key=lambda g: derive(seed, purpose, min(i.info.picture for i in g)))


def class_counts(images: Sequence[Image]) -> np.ndarray:
    """Counts the images without cancer, and those with it."""
    return np.bincount([image.label for image in images], minlength=2)

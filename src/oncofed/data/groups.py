"""Joins each patient's images and all their copies into groups, which no split may part."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from oncofed.data.manifest import Image
from oncofed.seeds import derive

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


def gather(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    gathered = defaultdict(list)
    for item in items:
        gathered[key(item)].append(item)
    return dict(gathered)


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
    for index in sorted(range(len(images)), key=lambda index: images[index].facts.picture):
        numbers.setdefault(joined[index], len(numbers) + 1)
    return [replace(image, group=numbers[joined[index]]) for index, image in enumerate(images)]


def shuffled_groups(images: Iterable[Image], seed: int, purpose: str) -> list[list[Image]]:
    """The groups in a random order that depends on the seed and their pixels alone."""
    groups = gather(images, lambda image: image.group).values()
    return sorted(groups, key=lambda g: derive(seed, purpose, min(i.facts.picture for i in g)))


def class_counts(images: Sequence[Image]) -> np.ndarray:
    """(not cancer, cancer)"""
    return np.bincount([image.label for image in images], minlength=2)

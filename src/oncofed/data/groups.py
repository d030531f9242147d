"""Joins related images, such as a patient's, into groups that no split may separate."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from oncofed.base.grouping import gather
from oncofed.base.seeds import derive
from oncofed.data.records import Image


def with_groups(images: Sequence[Image], ties: Iterable[Iterable[Hashable]]) -> list[Image]:
    """Numbers the images' groups from 1. ties: each image's keys; a shared key joins two images."""
    joined = DisjointSet(range(len(images)))
    first: dict[Hashable, int] = {}
    for index, keys in enumerate(ties):
        for key in keys:
            joined.merge(index, first.setdefault(key, index))
    # Numbered by pixels, so that renaming or reordering files changes nothing.
    numbers: dict[int, int] = {}
    for index in sorted(range(len(images)), key=lambda index: _identity(images[index])):
        numbers.setdefault(joined[index], len(numbers) + 1)
    return [replace(image, group=numbers[joined[index]]) for index, image in enumerate(images)]


def shuffled_groups(images: Iterable[Image], seed: int, purpose: str) -> list[list[Image]]:
    """Returns the groups in a random order that depends on the seed and their pixels alone."""
    groups = gather(images, lambda image: image.group).values()
    return sorted(groups, key=lambda g: derive(seed, purpose, min(map(_identity, g))))


def _identity(image: Image) -> str:
    """Returns the picture's digest. A blank recurs in many groups, so it sorts last, by name."""
    if image.info.is_featureless:
        return f"~{image.info.picture} {image.label} {image.patient} {image.path.name!a}"
    return image.info.picture


def class_counts(images: Sequence[Image], classes: int = 2) -> np.ndarray:
    """Counts the images of each label: without cancer and with it, unless classes are named."""
    return np.bincount([image.label for image in images], minlength=classes)


def classes_among(images: Sequence[Image]) -> int:
    """Returns the number of classes that the images' labels imply, which is at least 2."""
    return max([1, *(image.label for image in images)]) + 1

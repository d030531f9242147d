"""Splits each site into training, validation and test images, stratified, in whole groups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oncofed.base.grouping import gather
from oncofed.base.wording import counted
from oncofed.data.groups import class_counts, classes_among, shuffled_groups
from oncofed.data.records import SPLITS, Image, Split
from oncofed.data.settings import PartitionSettings
from oncofed.data.splits.apportion import apportion

_RARE = 10  # images of a class at a site


def split(
    images: Sequence[Image],
    settings: PartitionSettings,
    seed: int,
    remainders: np.ndarray | None = None,
) -> tuple[list[Image], list[str]]:
    """Returns the images, each with its split, and any warnings.

    remainders: (splits, classes), what rounding left over at earlier sites. These sites' own are
    added to it in place.
    """
    held_out = [settings.validation_share, settings.test_share]
    shares = np.array([1 - sum(held_out), *held_out])
    open_to, overruled = _open_splits(images)
    remainders = (
        np.zeros((len(SPLITS), classes_among(images))) if remainders is None else remainders
    )
    classes = remainders.shape[1]
    for site in gather(images, lambda image: image.site).values():
        groups = shuffled_groups(site, seed, "split")
        counts = np.array([class_counts(group, classes) for group in groups])
        allowed = np.array(
            [[name in open_to[group[0].group] for name in SPLITS] for group in groups]
        )
        # Rounded site by site, two cancers at each of ten sites would all go to training. So for a
        # class that is rare at a site, the remainders carry over from one such site to the next.
        is_rare = counts.sum(axis=0) < _RARE
        bins = apportion(counts, np.column_stack([shares] * classes), allowed, remainders * is_rare)
        if bins.all() and allowed[:, 0].any():  # every site trains
            bins[allowed[:, 0].argmax()] = 0
        remainders += ((np.eye(len(SPLITS))[bins] - shares).T @ counts) * is_rare
        # This settles the split for any later site that holds part of the same group.
        open_to |= {group[0].group: {SPLITS[i]} for group, i in zip(groups, bins, strict=True)}
    warnings = [
        f"The given split parts {counted(overruled, 'patient or picture', 'patients or pictures')} "
        "from their other images or copies, which would leak. Those were split anew."
    ]
    assigned = [replace(image, split=min(open_to[image.group])) for image in images]
    return assigned, warnings if overruled else []


def without_validation(images: Sequence[Image]) -> list[Image]:
    """Gives training the images that the data marks for validation."""
    return [replace(i, split="train") if i.split == "validation" else i for i in images]


def _open_splits(images: Sequence[Image]) -> tuple[dict[int, set[Split]], int]:
    """Returns where each group may go, and how many groups the given split would have parted."""
    by_source = {
        source: {image.split for image in source_images}
        for source, source_images in gather(images, lambda image: image.source).items()
    }
    open_to: dict[int, set[Split]] = {}
    overruled = 0
    for group, members in gather(images, lambda image: image.group).items():
        splits = {image.split for image in members if image.split}
        overruled += len(splits) > 1
        if splits == {"train"}:  # a split that the data lacks is taken out of training
            present = set().union(*(by_source[image.source] for image in members))
            splits |= {name for name in SPLITS if name not in present}
        elif len(splits) != 1:
            splits = set(SPLITS)
        open_to[group] = splits
    return open_to, overruled

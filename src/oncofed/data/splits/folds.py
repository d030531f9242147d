"""Folds for cross-validation: by patient within every site, or of whole sites."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.base.wording import counted
from oncofed.data.groups import class_counts, classes_among, shuffled_groups
from oncofed.data.records import Image
from oncofed.data.settings import MOST_FOLDS, PartitionSettings
from oncofed.data.splits.apportion import apportion, with_none_empty
from oncofed.data.splits.split import split


def with_folds(images: Sequence[Image], settings: PartitionSettings, seed: int) -> list[Image]:
    """Each image with the fold that tests it."""
    if isinstance(settings.folds, int):
        # Folds that must not depend on the dealing follow each DATA instead of each site.
        by_source = settings.split_seed is not None and bool(settings.sites)
        of_group = _by_patient(images, settings.folds, seed, by_source=by_source)
        return [replace(image, fold=of_group[image.group]) for image in images]
    of_site = _by_site(images, str(settings.folds))
    return [replace(image, fold=of_site[image.site]) for image in images]


def split_for_fold(
    images: Sequence[Image], settings: PartitionSettings, seed: int
) -> tuple[list[Image], list[str]]:
    """The split of the settings' own fold; without one, the final model's, which has no test.

    Also returns a note, if images are left out since their patient or copy is being tested.
    """
    if (folds := max(image.fold for image in images)) < (settings.fold or 0):
        raise OncofedError(f"--fold {settings.fold} is past the {folds} folds. Choose a lower one.")
    tested = [replace(image, split="test") for image in images if image.fold == settings.fold]
    held = {image.group for image in tested}
    rest = [replace(image, split=None) for image in images if image.group not in held]
    rest, _ = split(rest, settings.model_copy(update={"test_share": 0}), seed)
    sites = list(dict.fromkeys(image.site for image in images))
    placed = sorted(rest + tested, key=lambda image: sites.index(image.site))
    if left_out := len(images) - len(placed):
        return placed, [
            f"Fold {settings.fold} leaves out {counted(left_out, 'image')} at other sites, which "
            "share a patient or a picture with the images that it tests."
        ]
    return placed, []


def _by_patient(
    images: Sequence[Image], folds: int, seed: int, *, by_source: bool
) -> dict[int, int]:
    """Each group's fold. Every site's classes are shared out evenly."""
    if (patients := len({image.group for image in images})) < folds:
        raise OncofedError(
            f"--folds {folds} is more than the {patients} patients or distinct pictures in the "
            "data. Ask for fewer folds."
        )
    classes = classes_among(images)
    shares, remainders = np.full((folds, classes), 1 / folds), np.zeros((folds, classes))
    chosen: dict[int, int] = {}
    strata = gather(images, lambda image: image.source if by_source else image.site)
    for _, own in sorted(strata.items()) if by_source else strata.items():
        # A group that lies at several sites keeps the fold that it got at the first.
        if groups := shuffled_groups((i for i in own if i.group not in chosen), seed, "folds"):
            counts = np.array([class_counts(group, classes) for group in groups])
            bins = apportion(counts, shares, remainders=remainders)
            remainders += (np.eye(folds)[bins] - 1 / folds).T @ counts
            chosen.update(zip((group[0].group for group in groups), bins, strict=True))
    return dict(zip(chosen, _none_empty(np.array(list(chosen.values())), folds), strict=True))


def _by_site(images: Sequence[Image], asked: str) -> dict[str, int]:
    """Each site's fold. Groups of sites are made about equal in each class."""
    sites = gather(images, lambda image: image.site)
    folds = int(asked.partition(":")[2] or len(sites))
    if len(sites) < max(folds, 2):
        raise OncofedError(
            f"--folds {asked} needs {max(folds, 2)} sites or more, and the data has {len(sites)}. "
            "Give more DATA or a table with a site column, or use --folds 5 for folds by patient."
        )
    if folds > MOST_FOLDS:
        raise OncofedError(
            f"--folds sites would make {folds} folds, and the limit is {MOST_FOLDS}. Group the "
            "sites, as with --folds sites:5."
        )
    if folds == len(sites):
        return {site: number for number, site in enumerate(sites, start=1)}
    largest_first = sorted(sites, key=lambda site: -len(sites[site]))
    classes = classes_among(images)
    counts = np.array([class_counts(sites[site], classes) for site in largest_first])
    bins = apportion(counts, np.full((folds, classes), 1 / folds))
    return dict(zip(largest_first, _none_empty(bins, folds), strict=True))


def _none_empty(bins: np.ndarray, folds: int) -> list[int]:
    """The bins as folds from 1. Each class may have fewer members than there are folds."""
    return (with_none_empty(bins, folds) + 1).tolist()

"""Folds by patient, within every site."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.data.groups import class_counts, classes_among, shuffled_groups
from oncofed.data.records import Image
from oncofed.data.splits.apportion import apportion
from oncofed.data.splits.splitters.folds import Folds, as_folds


class PatientFolds(Folds):
    """Stratified k-fold cross-validation, in which a patient's images share one fold."""

    def with_folds(self, images: Sequence[Image], seed: int) -> list[Image]:
        settings = self.settings
        assert isinstance(settings.folds, int)
        # Folds that must not depend on the partition follow each DATA instead of each site.
        by_source = settings.split_seed is not None and bool(settings.sites)
        group_folds = _by_patient(images, settings.folds, seed, by_source=by_source)
        return [replace(image, fold=group_folds[image.group]) for image in images]


def _by_patient(
    images: Sequence[Image], folds: int, seed: int, *, by_source: bool
) -> dict[int, int]:
    """Returns each group's fold. Every site's classes are shared out evenly."""
    if (patients := len({image.group for image in images})) < folds:
        raise OncofedError(
            f"--folds {folds} is more than the {patients} patients or distinct pictures in the "
            "data. Ask for fewer folds."
        )
    remainders = np.zeros((folds, classes_among(images)))
    bin_of: dict[int, int] = {}
    strata = gather(images, lambda image: image.source if by_source else image.site)
    for _, stratum in sorted(strata.items()) if by_source else strata.items():
        # A group that lies at several sites keeps the fold that it got at the first.
        bin_of |= dealt([i for i in stratum if i.group not in bin_of], seed, remainders)
    return dict(zip(bin_of, as_folds(np.array(list(bin_of.values())), folds), strict=True))


def dealt(images: Sequence[Image], seed: int, remainders: np.ndarray) -> dict[int, int]:
    """Returns the bin of each of one site's groups.

    remainders: (folds, classes), what rounding left over at earlier sites. It adds this site's.
    """
    if not (groups := shuffled_groups(images, seed, "folds")):
        return {}
    folds, classes = remainders.shape
    counts = np.array([class_counts(group, classes) for group in groups])
    bins = apportion(counts, np.full((folds, classes), 1 / folds), remainders=remainders)
    remainders += (np.eye(folds)[bins] - 1 / folds).T @ counts
    return dict(zip((group[0].group for group in groups), bins.tolist(), strict=True))

"""Deals one real site's patients to folds, exactly as a simulation of all the sites would.

Each model of a cross-validation is a *fit*: one for each fold, and the final one, named "".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oncofed.data.records import SPLITS, Image
from oncofed.data.settings import PartitionSettings
from oncofed.data.splits.split import split
from oncofed.data.splits.splitters.patients import dealt


@dataclass(frozen=True)
class FoldPlan:
    """The fits of a real cross-validation, on which the coordinator and every site agree."""

    settings: PartitionSettings
    left_out: tuple[str, ...] = ()  # the sites that each have a fit without them

    @property
    def by_patient(self) -> dict[str, int]:
        """The fits that test a fold of every site's patients, each with that fold's number."""
        settings = self.settings
        if settings.leaves_sites_out:
            return {f"seen-{n}": n for n in range(1, settings.folds_by_patient + 1)}
        return {str(n): n for n in range(1, int(settings.folds or 0) + 1)}

    @property
    def by_site(self) -> dict[str, str]:
        """The fits that test a whole site, each with that site's name."""
        return {str(number): site for number, site in enumerate(self.left_out, start=1)}

    def no_remainders(self, classes: int) -> np.ndarray:
        """Returns zeros: a row for each fold, and then rows for the splits of each fit."""
        fits = 1 + len(self.by_patient) + len(self.by_site)
        return np.zeros((len(self.by_patient) + len(SPLITS) * fits, classes))

    def deal(
        self, images: Sequence[Image], site: str, seed: int, remainders: np.ndarray
    ) -> dict[str, list[Image]]:
        """Returns each fit's images with their splits, and adds to the remainders."""
        n_folds = len(self.by_patient)
        bins = dealt(images, seed, remainders[:n_folds])
        images = [replace(image, split=None, fold=bins[image.group] + 1) for image in images]
        tested: dict[str, set[int]] = {"": set()}
        tested |= {fit: {fold} for fit, fold in self.by_patient.items()}
        every_fold = set(self.by_patient.values())
        tested |= {fit: every_fold if s == site else set() for fit, s in self.by_site.items()}
        without_test, fits = self.settings.model_copy(update={"test_share": 0}), {}
        of_splits = np.split(remainders[n_folds:], len(tested))  # views, which `split` adds to
        for (fit, folds), of_split in zip(tested.items(), of_splits, strict=True):
            rest, _ = split(
                [i for i in images if i.fold not in folds], without_test, seed, of_split
            )
            fits[fit] = rest + [replace(i, split="test") for i in images if i.fold in folds]
        return fits

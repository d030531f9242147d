"""Decides which of a site's images its replies may rest on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from oncofed.data.examples import Examples
from oncofed.data.records import SPLITS, Split
from oncofed.privacy.budget import SiteNoise
from oncofed.privacy.withholding import ALL, too_few, trains

SplitImages = Mapping[Split, Examples]
_MARGIN_IN_STDS = 2  # standard deviations of a noisy count


@dataclass(frozen=True)
class Disclosure:
    """What a site lets out."""

    minimum: int = 0  # patients of a class, below which that class is in no sum, update or score
    predictions: bool = False  # of single images, which only a simulated site gives
    noise: SiteNoise | None = None  # under ε
    # Splits and labels that no other site would add to, so that masks could not hide them.
    left_out: Collection[tuple[Split, int]] = ()
    # For survival. Patients without the event mean nothing by themselves, and a sum that lacked
    # them would be biased. So all go with those who had it.
    goes_by_events: bool = False

    def withheld(self, images: SplitImages, split: Split, classes: int = 2) -> np.ndarray:
        """Says whether the site withholds each class of a split, and then whether it withholds all.

        Under ε the noise protects even a single patient, and the true counts may not be used. So
        a class is withheld only if its noisy count is clearly below the minimum.
        """
        by_class = self._by_class(images, split, classes)
        return np.full(len(by_class), by_class[1]) if self.goes_by_events else by_class

    def _by_class(self, images: SplitImages, split: Split, classes: int) -> np.ndarray:
        if self.noise:
            counts = self.noise.counts[SPLITS.index(split)]
            margin = _MARGIN_IN_STDS * self.noise.budget.noise_std("counts")
            return np.append(counts, counts.sum()) + margin < self.minimum
        is_left_out = [(split, label) in self.left_out for label in range(classes)]
        return too_few(images[split], self.minimum, classes) | np.append(is_left_out, False)

    def disclosed(self, images: SplitImages, split: Split, classes: int) -> Examples:
        """Returns the images of a split that a reply may rest on."""
        return images[split].only(~self.withheld(images, split, classes)[images[split].labels])

    def has_enough_to_train(self, images: SplitImages) -> bool:
        """Says whether the training patients of all classes together reach the minimum."""
        has_patients = bool(self.noise) or trains(images["train"], self.minimum)
        return has_patients and not self.withheld(images, "train")[ALL]

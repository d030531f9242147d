"""What every cross-validation shares: each image is tested in one fold, and trains the others."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.wording import counted
from oncofed.data.records import Image, Split
from oncofed.data.splits.apportion import with_none_empty
from oncofed.data.splits.split import split
from oncofed.data.splits.splitters.contract import Splitter

_OVERRULED = (
    "--folds tests and trains on every image in turn, whatever split DATA gives it. To keep a test "
    "set apart, leave it out of DATA, and score it with `oncofed evaluate`."
)


class Folds(Splitter):
    """The base of cross-validation. A subclass says which fold tests each image."""

    @abstractmethod
    def with_folds(self, images: Sequence[Image], seed: int) -> list[Image]:
        """Returns each image with the fold that tests it, from 1."""

    def split(self, images: Sequence[Image], seed: int) -> tuple[list[Image], list[str]]:
        """Splits for the settings' own fold; or without one for the final model, with no test."""
        images, settings = self.with_folds(images, seed), self.settings
        if (folds := max(image.fold for image in images)) < (settings.fold or 0):
            raise OncofedError(
                f"--fold {settings.fold} is past the {folds} folds. Choose a lower one."
            )
        tested = [replace(image, split="test") for image in images if image.fold == settings.fold]
        test_groups = {image.group for image in tested}
        rest = [replace(image, split=None) for image in images if image.group not in test_groups]
        rest, _ = split(rest, settings.model_copy(update={"test_share": 0}), seed)
        sites = list(dict.fromkeys(image.site for image in images))
        assigned = sorted(rest + tested, key=lambda image: sites.index(image.site))
        if left_out := len(images) - len(assigned):
            return assigned, [
                f"Fold {settings.fold} leaves out {counted(left_out, 'image')} at other sites, "
                "which share a patient or a picture with the images that it tests."
            ]
        return assigned, []

    def warnings(self, images: Sequence[Image], of_holdout: list[str]) -> list[str]:
        return [_OVERRULED] if any(image.split for image in images) else []

    @property
    def needed_splits(self) -> tuple[Split, ...]:
        return ("train",) if self.settings.cross_validates else ("train", "test")

    def passes(self, images: Sequence[Image]) -> int:
        return max(image.fold for image in images) - 1


def as_folds(bins: np.ndarray, folds: int) -> list[int]:
    """Numbers the bins from 1, with none empty. A class may have fewer members than folds."""
    return (with_none_empty(bins, folds) + 1).tolist()

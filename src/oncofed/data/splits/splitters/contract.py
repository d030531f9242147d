"""What a splitter is: the rule that gives each image of a simulated run its final split."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from oncofed.data.records import Image, Split
from oncofed.data.settings import PartitionSettings


@dataclass(frozen=True)
class Splitter(ABC):
    """A rule that gives each image of a simulated run its final split."""

    settings: PartitionSettings

    leaves_sites_out: ClassVar[bool] = False  # so that a site with no training image is no fault

    @abstractmethod
    def split(self, images: Sequence[Image], seed: int) -> tuple[list[Image], list[str]]:
        """Returns the images with their splits, and notes on any that it leaves out.

        images: site by site, and already split as a holdout.
        """

    @abstractmethod
    def warnings(self, images: Sequence[Image], of_holdout: list[str]) -> list[str]:
        """Returns warnings on the split.

        images: with any split that DATA states.
        of_holdout: the warnings that splitting them as a holdout gave.
        """

    def alarms(self, images: Sequence[Image]) -> list[str]:
        """Returns the warnings that put the scores in doubt."""
        return []

    @property
    def needed_splits(self) -> tuple[Split, ...]:
        """The splits that may not be empty."""
        return "train", "test"

    def passes(self, images: Sequence[Image]) -> int:
        """Returns how many folds train on each image, if the run is a whole cross-validation."""
        return 0

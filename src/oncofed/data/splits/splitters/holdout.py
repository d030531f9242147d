"""One split of each site's patients into training, validation and test."""

from collections.abc import Sequence

from oncofed.data.records import Image
from oncofed.data.splits.splitters.contract import Splitter


class Holdout(Splitter):
    """The default splitter, which keeps each site's training, validation and test split."""

    def split(self, images: Sequence[Image], seed: int) -> tuple[list[Image], list[str]]:
        return list(images), []

    def warnings(self, images: Sequence[Image], of_holdout: list[str]) -> list[str]:
        return of_holdout

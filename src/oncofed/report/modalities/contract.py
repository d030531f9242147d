"""All that reports say differently for each kind of example."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from oncofed.data.account import DataAccount
from oncofed.models.hub.names import is_published
from oncofed.runs.results.common import CommonResults

_WEIGHTS = {
    "imagenet": "timm's pretrained weights",
    "torchvision": "torchvision's ImageNet weights",
    "none": "random weights",
}


@dataclass(frozen=True)
class ModalityWords(ABC):
    """One kind of example's part of a report."""

    data: DataAccount
    settings: Mapping[str, Any]

    examples: ClassVar[str]  # "different ... of one patient"
    without_rounds: ClassVar[str]  # a sentence on what stayed untrained
    unused_settings: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    @abstractmethod
    def suits(results: CommonResults) -> bool:
        """Says whether these are the results of this kind of example."""

    @property
    @abstractmethod
    def model_name(self) -> str:
        """What a title calls the model."""

    @property
    def description(self) -> str:
        """What the first line of a report calls the model, at the start of a sentence."""
        return f"A model built on {self.model_name}"

    @property
    @abstractmethod
    def frozen_stages(self) -> int | str:
        """How many of the encoder's stages stay frozen, or "all"."""

    @property
    @abstractmethod
    def trained_part(self) -> str:
        """What rounds train, as in "The ... was trained"."""

    @abstractmethod
    def data_note(self) -> str:
        """Returns the sentence that ends the account of the data."""

    @abstractmethod
    def preparation(self) -> list[str]:
        """Returns the methods' sentences on what was done to an example."""

    @abstractmethod
    def model(self, *, is_private: bool) -> list[str]:
        """Returns the methods' sentences on the network."""

    def colour_augmentation(self) -> list[str]:
        """Returns a sentence on how the training examples' colours were varied, if they were."""
        return []

    def pictures_caption(self, mapped: str) -> str:
        """Explains the report's pictures, if it has any. mapped: what a heat map marks."""
        return ""


def weights_in_words(model: str, weights: str) -> str:
    if is_published(model) and weights == "imagenet":
        return "its publisher's weights"
    return _WEIGHTS.get(weights, "weights from a file")

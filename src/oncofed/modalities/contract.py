"""What a modality is: all that depends on the kind of example that a model reads."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from torch import Tensor

from oncofed.base.progress import Advance, no_progress
from oncofed.data.examples import Examples
from oncofed.data.settings import Preparation
from oncofed.models.classifier import Classifier
from oncofed.models.input_check import InputCheck

_Model = TypeVar("_Model", bound=Classifier)


@dataclass(frozen=True)
class Modality(ABC, Generic[_Model]):
    """Runs, explains and exports a model, in the way that its kind of example needs."""

    model: _Model

    # In an ONNX graph: the outputs after the probability and the call, with their meanings.
    further_outputs: ClassVar[Mapping[str, str]] = {}
    takes_one_example: ClassVar[bool] = False  # the graph's first axis is then of its parts

    @abstractmethod
    def features(
        self,
        examples: Examples,
        indices: Sequence[int],
        stored_as: str | None,
        advance: Advance = no_progress,
        arithmetic: str = "float32",
    ) -> np.ndarray:
        """Returns what the head reads of these examples, as (examples, features).

        stored_as: the model's `identity`, if the cache is to keep them under that.
        """

    @abstractmethod
    def identity(self) -> str:
        """Returns a digest of all that decides the features' values, to the last bit."""

    def explanation(self, examples: Examples, index: int, label: int) -> np.ndarray | None:
        """Draws an example beside the evidence for a label, if a report can show that."""
        return None

    def count_hits(self, examples: Examples, stored_as: str | None) -> np.ndarray:
        """Counts the images with boxes, those whose first mark lies in one, and their patients."""
        return np.zeros(3)

    @abstractmethod
    def metadata(self, name: str, preparation: Preparation) -> dict[str, Any]:
        """Returns the architecture and the preprocessing, for the model's file."""

    @abstractmethod
    def licence(self, weights: str) -> str:
        """Says under which licence the encoder's weights came."""

    @property
    @abstractmethod
    def input_in_words(self) -> str:
        """What an ONNX graph takes, with its type and shape."""

    @abstractmethod
    def trial_input(self) -> tuple[str, str, np.ndarray]:
        """Returns the name of an ONNX graph's input, that of its first axis, and made-up values."""

    def graph(self, batch: Tensor) -> tuple[Tensor, ...]:
        """Returns the features, and then the `further_outputs`."""
        return (self.model.features(batch),)

    def problems(self, batch: Tensor, features: Tensor, check: InputCheck | None) -> Tensor | None:
        """Returns each example's `Problem`, if this kind's calls can be withheld."""
        return None

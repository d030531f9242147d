"""Slides, each a bag of its tiles' features, which attention pools."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from oncofed.base.progress import Advance, no_progress
from oncofed.base.seeds import stream
from oncofed.base.tensor_file import digest_of_tensors
from oncofed.data.examples import Examples
from oncofed.data.settings import Preparation
from oncofed.data.slides.bags import chunks_of, moments_of
from oncofed.modalities.contract import Modality
from oncofed.models.bags import BagClassifier
from oncofed.models.file import OF_BAGS
from oncofed.models.names import HEAD_TENSORS, weights_of


class Bags(Modality[BagClassifier]):
    """The modality of slides, each a bag of its tiles' features."""

    takes_one_example = True

    def features(
        self,
        examples: Examples,
        indices: Sequence[int],
        stored_as: str | None,
        advance: Advance = no_progress,
        arithmetic: str = "float32",
    ) -> np.ndarray:
        model, infos = self.model, [examples.images[index].info for index in indices]
        if model.attends_evenly:
            pooled = model.of_means(np.stack([moments_of(info)[0] for info in infos]))
        else:
            pooled = np.stack([model.pooled(chunks_of(info)) for info in infos])
        advance(len(indices))
        return pooled

    def identity(self) -> str:
        return digest_of_tensors(weights_of(self.model).without(HEAD_TENSORS).map(Tensor.cpu))

    def metadata(self, name: str, preparation: Preparation) -> dict[str, Any]:
        return OF_BAGS

    def licence(self, weights: str) -> str:
        return (
            "The model holds none. The licence of the encoder that made the features may still "
            "apply."
        )

    @property
    def input_in_words(self) -> str:
        return f"one slide's features as float32 (tiles, {len(self.model.tile_mean)})"

    def trial_input(self) -> tuple[str, str, np.ndarray]:
        noise = stream(0, "export").normal(size=(7, len(self.model.tile_mean)))
        tiles = self.model.tile_mean.numpy() + self.model.tile_deviation.numpy() * noise
        return "features", "tiles", tiles.astype(np.float32)

"""Single images, each of which an encoder reads as a whole."""

import hashlib
from collections.abc import Sequence
from typing import Any, TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor

from oncofed.base.progress import Advance, no_progress
from oncofed.base.seeds import stream
from oncofed.data.examples import Examples
from oncofed.data.images.heat import overlaid
from oncofed.data.settings import Preparation
from oncofed.modalities.contract import Modality
from oncofed.modalities.features import images_at_once, of_pixels, padded
from oncofed.modalities.heat import heat_of
from oncofed.models.classifier import ImageClassifier
from oncofed.models.cpu.rewrites import is_rewritten
from oncofed.models.file import Architecture, Preprocessing
from oncofed.models.finder import FINDER
from oncofed.models.input_check import InputCheck, problems_of
from oncofed.models.names import HEAD_TENSORS, weights_of

_Model = TypeVar("_Model", bound=ImageClassifier)


class Images(Modality[_Model]):
    """The modality of single images, whose features can be cached."""

    def features(
        self,
        examples: Examples,
        indices: Sequence[int],
        stored_as: str | None,
        advance: Advance = no_progress,
        arithmetic: str = "float32",
    ) -> np.ndarray:
        keys = {i: ("features", stored_as, arithmetic, *examples.describe(i)) for i in indices}
        rows = {
            i: (examples.cache.get(key) if stored_as else None) or b"" for i, key in keys.items()
        }
        missing = [index for index, row in rows.items() if not row]
        advance(len(indices) - len(missing))
        size = images_at_once(self.model, examples.pixels([0]).shape) if missing else 1
        for chunk in (missing[start : start + size] for start in range(0, len(missing), size)):
            computed = self._computed(examples, chunk, size, stored_as, arithmetic)
            for index, row in zip(chunk, computed, strict=True):
                rows[index] = row.tobytes()
                if stored_as:
                    examples.cache.put(keys[index], row.tobytes())
            advance(len(chunk))
        return np.stack([np.frombuffer(rows[index], np.float32) for index in indices])

    def _computed(
        self,
        examples: Examples,
        chunk: list[int],
        size: int,
        stored_as: str | None,
        arithmetic: str,
    ) -> np.ndarray:
        return of_pixels(self.model, padded(examples, chunk, size), arithmetic)[: len(chunk)]

    def identity(self) -> str:
        model = self.model
        setup = (
            model.device.type,
            torch.get_num_threads(),
            torch.__version__,
            is_rewritten(model),
            model.views,
            images_at_once(model, model.input_shape),
        )
        digest = hashlib.sha256(f"{setup}{model.encoder}{model.pooling}{model.blueprint}".encode())
        weights = weights_of(model).without([*HEAD_TENSORS, FINDER])
        for tensor in (model.encoder.mean, model.encoder.deviation, *weights.values()):
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def explanation(self, examples: Examples, index: int, label: int) -> np.ndarray | None:
        pixels = examples.pixels([index])[0]
        heat = heat_of(self.model, pixels, label)
        return pixels if heat is None else np.hstack([pixels, overlaid(pixels, heat)])

    def problems(self, batch: Tensor, features: Tensor, check: InputCheck | None) -> Tensor:
        return problems_of(batch, features, check)

    def metadata(self, name: str, preparation: Preparation) -> dict[str, Any]:
        model = self.model
        return {
            "architecture": Architecture(
                model=name, pooling=model.pooling.name, views=model.views, blueprint=model.blueprint
            ),
            "preprocessing": Preprocessing(
                **dict(preparation),
                mean=model.encoder.mean.tolist(),
                deviation=model.encoder.deviation.tolist(),
            ),
        }

    def licence(self, weights: str) -> str:
        from oncofed.models.backbones import licence_of  # imports timm, which slides never need

        return licence_of(self.model.encoder.backbone, weights)

    @property
    def input_in_words(self) -> str:
        _, height, width, _ = self.model.input_shape
        return f"RGB pixels as uint8 (images, {height}, {width}, 3)"

    def trial_input(self) -> tuple[str, str, np.ndarray]:
        """Makes images of noise of several grains, so that not every probability is 0 or 1."""
        (_, height, width, _), random = self.model.input_shape, stream(0, "export")
        sides = 1, 2, 4, 8, 16, 32, 64
        fields = (random.integers(256, size=(side, side, 3), dtype=np.uint8) for side in sides)
        return (
            "pixels",
            "images",
            np.stack([cv2.resize(noise, (width, height)) for noise in fields]),
        )

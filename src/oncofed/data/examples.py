"""Serves images as batches of pixels, each with its site's look."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oncofed.data.augment import augment, draw_changes
from oncofed.data.cache import Cache
from oncofed.data.distort import EFFECTS
from oncofed.data.manifest import Image
from oncofed.data.pixels import View, load
from oncofed.data.plans import Distortion
from oncofed.data.prepare import as_rgb, equalise
from oncofed.data.settings import AugmentSettings
from oncofed.seeds import stream


@dataclass(frozen=True)
class Look:
    """What a scenario does to a site's images, as a scanner of its own would."""

    clahe: bool = False
    distortions: tuple[Distortion, ...] = ()

    def apply(self, pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
        pixels = equalise(pixels) if self.clahe else pixels
        for distortion in self.distortions:
            if random.random() < distortion.chance:
                pixels = EFFECTS[distortion.kind](pixels, distortion.amount, random)
        return pixels


class Examples:
    """Images in an order that depends on their pixels alone, and never all in memory."""

    def __init__(
        self, images: Sequence[Image], looks: dict[str, Look], cache: Cache, view: View, seed: int
    ) -> None:
        self.images = sorted(images, key=lambda image: (image.facts.picture, image.copy))
        self.labels = np.array([image.label for image in self.images], np.int64)
        self.cache = cache
        self._looks, self._view, self._seed = looks, view, seed

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def identity(self) -> str:
        """The same for the same pictures, whatever their files or their site are called."""
        return hashlib.sha256("".join(i.facts.picture for i in self.images).encode()).hexdigest()

    def describe(self, index: int) -> tuple[object, ...]:
        """All that decides what `pixels` gives for this image without a random stream."""
        image = self.images[index]
        look = self._looks.get(image.site)
        return (
            *self._view.key(image.facts),
            look,
            image.copy,
            self._seed if look or image.copy else None,
        )

    def pixels(
        self, indices: Sequence[int] | np.ndarray, random: np.random.Generator | None = None
    ) -> np.ndarray:
        """uint8 (images, height, width, 3). Without `random`, each image has one fixed draw."""
        return np.stack([as_rgb(self._one(self.images[index], random)) for index in indices])

    def _one(self, image: Image, random: np.random.Generator | None) -> np.ndarray:
        pixels = load(image, self.cache, self._view)["pixels"]
        if image.copy:
            drawn = stream(self._seed, image.facts.picture, image.copy, "copy")
            pixels = augment(as_rgb(pixels)[None], draw_changes(1, AugmentSettings(), drawn))[0]
        if look := self._looks.get(image.site):
            return look.apply(pixels, random or stream(self._seed, image.facts.picture, "look"))
        return pixels

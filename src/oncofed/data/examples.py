"""Serves images as batches of pixels, each with its site's domain shift."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oncofed.base.progress import Each
from oncofed.base.seeds import stream
from oncofed.data.boxes.drawing import filled, outlined
from oncofed.data.images.augment import augment, draw_changes
from oncofed.data.images.breast import Window
from oncofed.data.images.cache import Cache
from oncofed.data.images.distort import EFFECTS, MOVING
from oncofed.data.images.pixels import THUMBNAIL, View, load, window_of
from oncofed.data.images.prepare import as_rgb, equalise
from oncofed.data.images.stain import restained
from oncofed.data.records import Image
from oncofed.data.settings import AugmentSettings
from oncofed.data.splits.plans import Distortion


@dataclass(frozen=True)
class DomainShift:
    """A scenario's changes to one site's images, which imitate a different scanner."""

    clahe: bool = False
    distortions: tuple[Distortion, ...] = ()

    def apply(self, pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
        pixels = equalise(pixels) if self.clahe else pixels
        for distortion in self.distortions:
            if random.random() < distortion.chance:
                pixels = EFFECTS[distortion.kind](pixels, distortion.amount, random)
        return pixels

    def moved(self, mask: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Moves a mask of an image's boxes as `apply` moves the image, given the same draws."""
        for distortion in self.distortions:
            if random.random() < distortion.chance:
                changed = EFFECTS[distortion.kind](mask, distortion.amount, random)
                mask = changed if distortion.kind in MOVING else mask
        return mask


class Examples:
    """Images that are loaded on demand, in an order that depends on their pixels alone."""

    def __init__(
        self,
        images: Sequence[Image],
        shifts: dict[str, DomainShift],
        cache: Cache,
        view: View,
        seed: int,
    ) -> None:
        self.images = sorted(images, key=lambda i: (i.info.picture, i.copy, i.label, i.group))
        self.labels = np.array([image.label for image in self.images], np.int64)
        self.groups = np.array([image.group for image in self.images], np.int64)
        self.covariates = np.array([image.covariates for image in self.images], np.float32, ndmin=2)
        self.cache = cache
        self._shifts, self._view, self._seed = shifts, view, seed
        self._stain = 0.0

    def __len__(self) -> int:
        return len(self.images)

    def only(self, chosen: np.ndarray) -> "Examples":
        """Returns the examples that a boolean mask selects."""
        return self.of([self.images[index] for index in np.flatnonzero(chosen)])

    def of(self, images: Sequence[Image]) -> "Examples":
        """Returns examples of other images, with the same shifts, cache, view and seed."""
        return Examples(images, self._shifts, self.cache, self._view, self._seed)

    def stained(self, amount: float) -> "Examples":
        """Returns a copy for training, which serves colour images with stain augmentation."""
        changed = copy.copy(self)
        changed._stain = amount
        return changed

    @property
    def times(self) -> np.ndarray:
        """How long each example's patient was followed, in a study of survival."""
        return np.array([image.time for image in self.images], float)

    @cached_property
    def identity(self) -> str:
        """A digest of the pictures, which does not depend on file names or site names."""
        return hashlib.sha256("".join(i.info.picture for i in self.images).encode()).hexdigest()

    def describe(self, index: int) -> tuple[object, ...]:
        """Returns a cache key: all that decides this image's `pixels` without a random stream."""
        image = self.images[index]
        shift = self._shifts.get(image.site)
        return (
            *self._view.key(image.info),
            shift,
            image.copy,
            self._seed if shift or image.copy else None,
            *([self._stain, self._seed] if self._stain else []),
        )

    def pixels(
        self,
        indices: Sequence[int] | np.ndarray,
        random: np.random.Generator | None = None,
        each: Each = map,
    ) -> np.ndarray:
        """Returns uint8 (images, height, width, 3). Without `random`, each draw is fixed."""
        images = [self.images[index] for index in indices]
        shifts = (self._shifts.get(image.site, DomainShift()) for image in images)
        if random and (self._stain or any(shift.distortions for shift in shifts)):
            each = map  # They share one random stream, so they must run in order.
        return np.stack([*each(lambda image: as_rgb(self._pixels_of(image, random)), images)])

    def in_boxes(self, index: int) -> np.ndarray:
        """Returns a mask (height, width) of the pixels inside boxes, in the image's fixed draw."""
        image = self.images[index]
        shape = load(image, self.cache, self._view)["pixels"].shape
        window = window_of(image, self.cache, self._view)
        mask = self._augmented_if_copy(image, filled(image.boxes, window, shape))
        if shift := self._shifts.get(image.site):
            mask = shift.moved(mask, stream(self._seed, image.info.picture, "look"))
        return np.atleast_3d(mask)[..., 0] > 127

    def whole(self, index: int) -> tuple[np.ndarray, Window]:
        """Returns the whole image with its boxes drawn, and the window that the model sees.

        For a distorted image it returns only that window, since positions in it cannot be mapped
        back to the file.
        """
        image = self.images[index]
        if image.copy or self._shifts.get(image.site, DomainShift()).distortions:
            return outlined(self.pixels([index])[0], self.in_boxes(index)), Window()
        film = load(image, self.cache, THUMBNAIL)["pixels"]
        inside = filled(image.boxes, Window(), film.shape[:2])
        return outlined(film, inside), window_of(image, self.cache, self._view)

    def _augmented_if_copy(self, image: Image, pixels: np.ndarray) -> np.ndarray:
        if not image.copy:
            return pixels
        random = stream(self._seed, image.info.picture, image.copy, "copy")
        return augment(as_rgb(pixels)[None], draw_changes(1, AugmentSettings(), random))[0]

    def _pixels_of(self, image: Image, random: np.random.Generator | None) -> np.ndarray:
        pixels = self._augmented_if_copy(image, load(image, self.cache, self._view)["pixels"])
        if self._stain and image.info.colour and pixels.ndim == 3:  # a cropped breast is grey
            stain_random = random or stream(self._seed, image.info.picture, image.copy, "stain")
            pixels = restained(pixels, self._stain, stain_random)
        if shift := self._shifts.get(image.site):
            return shift.apply(pixels, random or stream(self._seed, image.info.picture, "look"))
        return pixels

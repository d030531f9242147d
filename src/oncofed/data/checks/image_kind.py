"""Guesses from a few images what kind they all are. Only advice rests on the guess."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from oncofed.data.images.breast import BLACK, crop_to_breast
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import View, load
from oncofed.data.records import BagInfo, Image

ImageKind = Literal["mammograms", "tiles", "slides", "features", "images"]
_SAMPLE = 25
# Each threshold lies between the medians of public sets.
_PURPLE = 0.45  # blue's excess over green, as a share of red's: 1.0 to 1.7 in H&E, 0.15 in skin
_TAPER = 0.65  # the outer fifth's height over the inner fifth's: 0.3 to 0.4 in films, 1 in a disc


def kind_of_images(images: Sequence[Image], cache: Cache, view: View) -> ImageKind:
    """Returns the kind of most of a sample. view: a view of prepared pixels, already cached."""
    if isinstance(info := images[0].info, BagInfo):
        return "features" if info.kind else "slides"
    sample = images[:: -(-len(images) // _SAMPLE)]
    kinds = [_kind_of(load(image, cache, view)["pixels"]) for image in sample]
    return next((kind for kind in kinds if 2 * kinds.count(kind) > len(kinds)), "images")


def _kind_of(pixels: np.ndarray) -> ImageKind:
    if pixels.ndim == 3:
        red, green, blue = pixels.mean(axis=(0, 1))
        if red - green > BLACK:
            return "tiles" if blue - green > _PURPLE * (red - green) else "images"
    heights = (crop_to_breast(pixels) > BLACK).sum(axis=0)
    fifth = max(1, len(heights) // 5)
    return "mammograms" if heights[-fifth:].sum() < _TAPER * heights[:fifth].sum() else "images"

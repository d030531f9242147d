"""Tells the images on which a model should make no call: blank, blurred, or of another kind.

Every step is one that an ONNX graph can hold.
"""

import math
from enum import IntEnum

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from oncofed.base.settings import Settings
from oncofed.data.images.breast import BLACK
from oncofed.models.classifier import summed

_FLAT = 1.5  # the most that any colour of a blank picture varies, in levels of 255
# Skin lesions from a hospital that did not train the model reach 0.45, and digital mammograms 0.75
# under a model of scanned films.
_MOST_OFFSET = 0.5
MOST_MEASURED = 256  # features. Many more, even rounded, could show who was in training.


class Problem(IntEnum):
    """Why an image gets no call. An ONNX graph gives the negative number as its call."""

    NONE, BLANK, BLURRED, UNLIKE = range(4)

    @property
    def in_words(self) -> str:
        return (
            "",
            "it is blank",
            "it has far less fine detail than the training images, and so is too blurred to judge "
            "or of another kind",
            "it is unlike the training images. It may be of another kind, from another device, "
            "blurred, or only unusual",
        )[self]


class InputCheck(Settings):
    """Where a model's training images lie among the encoder's features, and how sharp they are.

    An image's distance is the log of the length of its standardised features, after any
    `shrinkage_axes` have taken off the directions in which training images vary most.
    """

    features_summed: int = Field(1, ge=1)
    stride: int = Field(1, ge=1)  # only every so many features are measured
    centre: tuple[float, ...]
    scale: tuple[float, ...]
    shrinkage_axes: tuple[tuple[float, ...], ...] = ()
    # These are floats even by default, so that a check that is read back gives the same file.
    usual_distance: float = 0.0
    most_distance: float = 0.0
    usual_offset: float = 0.0
    least_sharpness: float | None = None

    def standardised(self, features: Tensor) -> Tensor:
        """Returns where each image lies. features: (images, features), from the encoder."""
        measured = summed(features, self.features_summed)[:, :: self.stride]
        rows = (measured - measured.new_tensor(self.centre)) / measured.new_tensor(self.scale)
        if not self.shrinkage_axes:
            return rows
        axes = rows.new_tensor(self.shrinkage_axes)
        return rows - rows @ axes.T @ axes

    def distances(self, features: Tensor) -> Tensor:
        return distances_of(self.standardised(features))

    def offset_of(self, places: Tensor) -> float:
        """Returns the squared distance of some `standardised` images' mean, over the usual one.

        What their own scatter adds to it is taken off, so few images do not seem to lie further.
        """
        squared = places.mean(dim=0).square().sum() - places.var(dim=0).sum() / len(places)
        return float(squared) / math.exp(2 * self.usual_distance)

    def is_shifted(self, places: Tensor) -> bool:
        """Says whether these images lie to one side of the training images, as a whole."""
        return self.offset_of(places) > self.usual_offset + _MOST_OFFSET


def distances_of(places: Tensor) -> Tensor:
    return (places.square().sum(dim=1) + 1e-12).log() / 2


def stride_for(n_features: int) -> int:
    return -(-n_features // MOST_MEASURED)


def sharpness(pixels: Tensor) -> Tensor:
    """Returns the log of each image's mean fine detail, leaving out any black background.

    It is measured at half size, where a JPEG's own noise is gone.
    pixels: (images, height, width, 3).
    """
    grey = avg_pool2d(pixels.float().mean(dim=3)[:, None], 2)
    detail = (grey[..., 1:-1, 1:-1] - avg_pool2d(grey, 3, 1)).abs()
    is_lit = (-max_pool2d(-grey, 3, 1) > BLACK).float()
    return ((detail * is_lit).sum((1, 2, 3)) / is_lit.sum((1, 2, 3)).clamp(min=1) + 0.02).log()


def problems_of(pixels: Tensor, features: Tensor, check: InputCheck | None) -> Tensor:
    """Returns each image's `Problem`. A model without a check can tell only a blank."""
    problems = torch.zeros_like(features[:, 0], dtype=torch.int64)
    if check:
        is_unlike = check.distances(features) > check.most_distance
        problems = problems.masked_fill(is_unlike, int(Problem.UNLIKE))
    if check and check.least_sharpness is not None:
        is_blurred = sharpness(pixels) < check.least_sharpness
        problems = problems.masked_fill(is_blurred, int(Problem.BLURRED))
    colours = pixels.float().flatten(1, 2)
    variances = (colours - colours.mean(dim=1, keepdim=True)).square().mean(dim=1)
    return problems.masked_fill(variances.amax(dim=1) <= _FLAT**2, int(Problem.BLANK))

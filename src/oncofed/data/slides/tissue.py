"""Finds the tiles of a slide that hold tissue, and not glass or the marks of a pen."""

from dataclasses import dataclass

import cv2
import numpy as np

from oncofed.data.decoding.decoded import UnreadableError
from oncofed.data.slides.reading import Slide

# These levels (of 255) are fixed, since a threshold fitted to each slide finds tissue on glass.
_LEAST_COLOUR = 12  # between the strongest channel and the weakest
_DARKEST = 60
_LEAST_TISSUE, _MOST_INK = 0.3, 0.1  # of a tile
_CLOSE_UP, _WINDOW = 64, (7, 7)  # pixels of a tile, and of a place in it whose grain is measured
_LEAST_GRAIN = 4  # a standard deviation
_MOSTLY = 0.7  # of a tile's blue
NO_TISSUE = (
    "no tissue was found on it. Look with `oncofed inspect --preview`, and scan it again or leave "
    "it out."
)


@dataclass(frozen=True)
class Tissue:
    """A slide's thumbnail, and which of its tiles hold tissue."""

    thumbnail: np.ndarray
    kept: np.ndarray  # (rows, columns) of tiles

    @property
    def places(self) -> np.ndarray:
        """The column and row of each kept tile, as (tiles, 2)."""
        return np.argwhere(self.kept)[:, ::-1]

    def outlined(self) -> np.ndarray:
        """Returns the thumbnail, with all that is left out dimmed, and a line around the rest."""
        cell = len(self.thumbnail) // len(self.kept)
        mask = self.kept.repeat(cell, axis=0).repeat(cell, axis=1)
        shown = np.where(mask[..., None], self.thumbnail, self.thumbnail // 2 + 64)
        contours, _ = cv2.findContours(
            mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
        )
        return cv2.drawContours(shown, contours, -1, (0, 110, 255), max(1, max(mask.shape) // 400))

    def checked(self) -> "Tissue":
        if not self.kept.any():
            raise UnreadableError(NO_TISSUE)
        return self


def tissue_of(slide: Slide) -> Tissue:
    thumbnail = slide.thumbnail()

    def share_of_tiles(pixels: np.ndarray) -> np.ndarray:
        return pixels.reshape(slide.rows, -1, slide.columns, len(pixels) // slide.rows).mean((1, 3))

    stained, ink = stain_and_ink(thumbnail)
    kept = (share_of_tiles(stained) >= _LEAST_TISSUE) & (share_of_tiles(ink) <= _MOST_INK)
    for row, column in np.argwhere(kept & (share_of_tiles(_is_blue(thumbnail)) > _MOST_INK)):
        tile = slide.tile(int(column), int(row), _CLOSE_UP, _CLOSE_UP)
        kept[row, column] = not is_blue_ink(tile)
    return Tissue(thumbnail, kept)


def is_blue_ink(tile: np.ndarray) -> bool:
    """Says whether a tile has blue or violet ink: haematoxylin's colour without nuclei's grain."""
    green = cv2.GaussianBlur(tile[..., 1].astype(np.float32), (0, 0), 0.7)
    variance = cv2.blur(green**2, _WINDOW) - cv2.blur(green, _WINDOW) ** 2
    is_blue = _is_blue(tile)
    ink = is_blue & (variance < _LEAST_GRAIN**2)
    # The edges of a stroke are not smooth, and so it grows back to them.
    stroke = is_blue & (cv2.dilate(ink.astype(np.uint8), np.ones(_WINDOW, np.uint8)) > 0)
    return bool(stroke.mean() > _MOST_INK and stroke.sum() > _MOSTLY * is_blue.sum())


def _is_blue(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = (plane.astype(np.int16) for plane in cv2.split(pixels))
    return (blue - red > np.maximum(35, 1.2 * (red - green))) & (blue - green > 20)


def stain_and_ink(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns masks of stain and of ink. No stain lets much more green through than red."""
    red, green, blue = (plane.astype(np.int16) for plane in cv2.split(pixels))
    strongest = np.maximum(np.maximum(red, green), blue)
    chroma = strongest - np.minimum(np.minimum(red, green), blue)
    is_black = (strongest < _DARKEST) | ((strongest < 2 * _DARKEST) & (chroma < 2 * _LEAST_COLOUR))
    is_green_or_blue = (green - red > 25) | ((blue - red > 100) & (red < 80))
    is_red = (red - np.maximum(green, blue) > 130) & (green < 70)
    is_yellow_or_orange = (green - blue > 90) & (red - blue > 130)
    ink = is_black | is_green_or_blue | is_red | is_yellow_or_orange
    return (chroma >= _LEAST_COLOUR) & ~ink, ink

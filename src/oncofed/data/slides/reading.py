"""Reads a whole slide as a grid of tiles. Its label and macro images are never read.

OpenSlide reads an OME-TIFF from its finest level alone, so that format is slower.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile

from oncofed.base.errors import missing_extra
from oncofed.base.files import digest_of
from oncofed.data.decoding.decoded import UnreadableError, damaged
from oncofed.data.images.prepare import resize
from oncofed.data.settings import SlideSettings
from oncofed.data.slides.feature_files import MOST_TILES
from oncofed.data.slides.resolution import ome_pixels, resolution_of

_THUMBNAIL = 2048  # pixels across, or more where tiles would get too few
_LEAST_CELL, _MOST_CELL = 4, 32  # pixels of the thumbnail for a tile
_BLOCK = 2048  # pixels across, that are read at once
_LARGEST_TILE = 8192  # pixels across, at the level that it is read from


class Slide:
    """An open slide, as a grid of square tiles whose side is set in micrometres."""

    def __init__(self, handle: Any, path: Path, settings: SlideSettings) -> None:
        self._handle, self._path = handle, path
        self.format = str(handle.properties.get("openslide.vendor", "slide")).upper()
        if ome_pixels(handle.properties).get("SizeC", "1") != "1" and _is_grey(path):
            raise UnreadableError(
                "it keeps each colour on a page of its own, of which OpenSlide reads only the "
                "first. Export it as RGB, as `raw2ometiff --rgb` does."
            )
        resolution = resolution_of(handle.properties, settings.microns_per_pixel)
        self.microns_per_pixel, self.caveat = resolution.microns_per_pixel, resolution.caveat
        self.side = round(settings.tile_microns / self.microns_per_pixel)  # at the finest level
        self.width, self.height = handle.dimensions
        self.columns, self.rows = self.width // self.side, self.height // self.side
        if not self.columns * self.rows:
            raise UnreadableError(
                f"it is smaller than one tile of {settings.tile_microns:g} µm. Lower "
                "--tile-microns, or leave it out."
            )
        coarsest = handle.level_downsamples[-1]
        if self.columns * self.rows > MOST_TILES or self.side / coarsest > _LARGEST_TILE:
            raise UnreadableError(
                f"tiles of {self.side:,} pixels are too many or too large for it. Check "
                "--tile-microns, and its resolution."
            )

    def digest(self) -> str:
        """Returns a digest from OpenSlide's quick hash, which reads little of a huge file."""
        quick = self._handle.properties.get("openslide.quickhash-1") or digest_of(self._path)
        return hashlib.sha256(f"{quick}{self._handle.dimensions}".encode()).hexdigest()[:32]

    def attributes(self, pixels: int) -> dict[str, float]:
        """Describes the tiling for an encoder of so many pixels, under TRIDENT's names."""
        return {
            "patch_size": pixels,
            "patch_size_level0": self.side,
            "level0_magnification": 10 / self.microns_per_pixel,
            "target_magnification": 10 / self.microns_per_pixel * pixels / self.side,
            "level0_width": self.width,
            "level0_height": self.height,
        }

    def tile(self, column: int, row: int, width: int, height: int) -> np.ndarray:
        return self._region(column, row, 1, 1, width, height)

    def thumbnail(self) -> np.ndarray:
        """Draws the grid of whole tiles, each as a small square."""
        cell = int(np.clip(_THUMBNAIL // max(self.columns, self.rows), _LEAST_CELL, _MOST_CELL))
        downsample = self._handle.level_downsamples[self._level_for(cell)]
        step = max(1, int(_BLOCK * downsample / self.side))
        canvas = np.empty((self.rows * cell, self.columns * cell, 3), np.uint8)
        for row in range(0, self.rows, step):
            for column in range(0, self.columns, step):
                across, down = min(step, self.columns - column), min(step, self.rows - row)
                canvas[row * cell :, column * cell :][: down * cell, : across * cell] = (
                    self._region(column, row, across, down, across * cell, down * cell)
                )
        return canvas

    def _level_for(self, pixels: float) -> int:
        """Returns the coarsest level at which a tile has so many pixels.

        Levels miss their nominal ratios a little.
        """
        return int(self._handle.get_best_level_for_downsample(1.01 * self.side / pixels))

    def _region(
        self, column: int, row: int, across: int, down: int, width: int, height: int
    ) -> np.ndarray:
        level = self._level_for(max(width / across, height / down))
        side = self.side / self._handle.level_downsamples[level]
        size = max(1, round(across * side)), max(1, round(down * side))
        region = self._handle.read_region((column * self.side, row * self.side), level, size)
        rgba = np.asarray(region)
        pixels = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
        if (alpha := rgba[..., 3:]).min() < 255:  # what was never scanned is glass
            pixels = (255 - (255 - pixels) * (alpha / np.float32(255))).round().astype(np.uint8)
        return resize(pixels, width, height)


def _is_grey(path: Path) -> bool:
    with tifffile.TiffFile(path) as file:
        return file.pages.first.samplesperpixel == 1


@contextmanager
def opened(path: Path, settings: SlideSettings) -> Iterator[Slide]:
    """Opens a slide. Raises `UnreadableError`, also for damage that shows only while it is read."""
    try:
        import openslide
    except ImportError:
        raise missing_extra(f"{path} is a whole slide, which", "slides") from None
    try:
        with openslide.OpenSlide(path) as handle:
            yield Slide(handle, path, settings)
    except openslide.OpenSlideUnsupportedFormatError as error:
        if path.suffix.lower() in (".jpg", ".jpeg", ".png"):
            raise UnreadableError(
                "it is a single image, where whole slides or their features are needed."
            ) from error
        raise UnreadableError(
            "it is no slide that OpenSlide knows, or is damaged. Copy it again, or convert it to "
            "a tiled, pyramidal TIFF."
        ) from error
    except openslide.OpenSlideError as error:
        raise damaged(error, "Copy or scan it again.") from error

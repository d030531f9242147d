"""Turns a mask into a box around each of its regions."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from oncofed.data.boxes.lesions import Lesion
from oncofed.data.decoding.decoded import UnreadableError
from oncofed.data.decoding.flaws import is_graphic
from oncofed.data.images.cache import Arrays, Cache
from oncofed.data.images.pixels import View, examine_all, load
from oncofed.data.records import Image

_SPECK = 0.01  # of the largest region's area
_FEW_LEVELS = 32  # in a label map, unless resizing has blurred it


def _regions(pixels: np.ndarray) -> Arrays:
    if not is_graphic(pixels):
        return {"is_mask": np.zeros(1, bool)}
    layers = np.atleast_3d(pixels)
    border = np.concatenate([layers[0], layers[-1], layers[:, 0], layers[:, -1]])
    contrast = abs(layers.astype(np.int16) - np.median(border, axis=0).astype(np.int16)).max(axis=2)
    is_soft = np.count_nonzero(np.bincount(contrast.ravel())) > _FEW_LEVELS
    blurred = _corners(contrast > contrast.max() // 2)
    exact = blurred if is_soft else _corners(contrast > 0)
    return {"is_mask": np.ones(1, bool), "blurred": blurred, "exact": exact}


def _corners(mask: np.ndarray) -> np.ndarray:
    stats = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:]
    kept = stats[stats[:, 4] >= _SPECK * stats[:, 4].max(initial=0)]
    return np.hstack([kept[:, :2], kept[:, :2] + kept[:, 2:4]])


_REGIONS = View("regions", _regions)


class Masks:
    """The regions of some mask files, which are read once, in parallel."""

    def __init__(self, paths: Iterable[Path], cache: Cache, threads: int) -> None:
        paths, self._cache = list(dict.fromkeys(paths)), cache
        self._infos = dict(zip(paths, examine_all(paths, cache, [_REGIONS], threads), strict=True))

    def lesions_in(self, path: Path, lesion: Lesion) -> list[Lesion]:
        """Returns the lesion once for each region. Raises `UnreadableError` if this is no mask."""
        if isinstance(info := self._infos[path], UnreadableError):
            raise info
        regions = load(Image(path, info, "", 0, 0, ""), self._cache, _REGIONS)
        if not regions["is_mask"].all():
            raise UnreadableError("it is a picture, and not a mask of plain regions. Move it away.")
        is_lossy = info.format in ("JPEG", "WEBP")
        size, corners = (info.width, info.height), regions["blurred" if is_lossy else "exact"]
        return [replace(lesion, corners=tuple(c), drawn_on=size) for c in corners.tolist()]

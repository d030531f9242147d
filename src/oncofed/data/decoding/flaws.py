"""Notices decoded pixels that cannot be a useful scan, such as a blank picture or a mask."""

from functools import lru_cache

import cv2
import numpy as np

from oncofed.data.records import Flaw

_SIDE = 160  # pixels that are sampled along each side, at most
_FLAT = 12  # levels between the darkest and brightest, beyond a smooth shading
_DARK = 24  # the level that almost no pixel of a nearly black picture passes
_BRIGHT = 215  # the level that almost no pixel of bare glass is below
_MOST_REGIONS = 8  # distinct values in a mask
_RINGING = 12  # levels by which JPEG blurs a mask's values


def flaw_of(pixels: np.ndarray) -> Flaw | None:
    sample = _sample(pixels)
    if (sample == sample[0, 0]).all():
        return "blank" if (pixels == pixels[0, 0]).all() else "nearly flat"
    if _is_drawn(sample):
        return "drawn"
    if _is_flat(sample):
        return "nearly flat"
    if np.percentile(sample, 99) <= _DARK:
        blurred = np.atleast_3d(cv2.blur(sample, (5, 5)))  # leaves nothing of mere noise
        return "nearly flat" if _is_flat(blurred) else "nearly black"
    return "nearly white" if np.percentile(sample, 0.5) >= _BRIGHT else None


def is_graphic(pixels: np.ndarray) -> bool:
    """Says whether a file whose name suggests a mask looks like one. It is looser than "drawn"."""
    sample = _sample(pixels)
    grey = (
        sample[..., 0] if sample.shape[2] == 1 else cv2.cvtColor(sample.copy(), cv2.COLOR_RGB2GRAY)
    )
    background = np.bincount(grey.ravel()).argmax()
    # Each cell of a label map has a value of its own.
    repeats = (sample[1:] == sample[:-1]).all(axis=2)[grey[1:] != background]
    if repeats.sum() >= 0.7 * repeats.size:
        return True
    contrasts = abs(cv2.medianBlur(np.ascontiguousarray(grey), 3).astype(int) - background).ravel()
    foreground = contrasts[contrasts > _RINGING]
    if len(foreground) < 0.01 * len(contrasts):
        return True
    # A texture, too, has many pixels just off its background. A mask's are clear of it.
    histogram = np.bincount(foreground, minlength=256)[2 * _RINGING :]
    return bool(np.convolve(histogram, np.ones(_RINGING + 1)).max() > 0.55 * len(foreground))


def _sample(pixels: np.ndarray) -> np.ndarray:
    row_step, column_step = (-(-side // _SIDE) for side in pixels.shape[:2])
    return np.atleast_3d(pixels[::row_step, ::column_step])


def _is_flat(sample: np.ndarray) -> bool:
    rows = sample.reshape(-1, sample.shape[2]).astype(np.float32)
    shadings = _shadings(*sample.shape[:2])
    low, high = np.percentile(rows - shadings @ (shadings.T @ rows), [0.5, 99.5], axis=0)
    return bool((high - low).max() <= _FLAT)


def _is_drawn(sample: np.ndarray) -> bool:
    """Says whether the picture is a few regions of one value each, as a mask is."""
    brightest = sample.max(axis=2)
    levels = np.bincount(brightest.ravel(), minlength=256)
    if np.count_nonzero(levels) <= _MOST_REGIONS:
        borders = (sample[1:] != sample[:-1]).any(axis=2).sum()
        stands_out = np.ptp(sample, axis=(0, 1)).max() >= 64 or (levels[0] and _is_solid(brightest))
        return bool(stands_out and borders < 0.2 * brightest.size)
    # Black and white with soft edges, after JPEG or resizing.
    black, white = levels[: _RINGING + 1].sum(), levels[255 - _RINGING :].sum()
    between = levels.sum() - black - white
    is_clean = levels[:3].sum() + levels[-3:].sum() >= 0.8 * levels.sum()
    return bool(is_clean and between < min(black, white, 0.05 * levels.sum()))


def _is_solid(values: np.ndarray) -> bool:
    """Says whether the non-zero pixels form a label map's regions, not a black film's specks."""
    foreground = (values > 0).astype(np.uint8)
    opened = cv2.morphologyEx(foreground, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
    return bool(values.max() == 1 or opened.sum() > foreground.sum() / 2)


@lru_cache(maxsize=16)
def _shadings(height: int, width: int) -> np.ndarray:
    """Returns orthonormal columns that span every quadratic surface, such as a lamp's vignette."""
    y, x = (grid.ravel() for grid in np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j])
    surfaces = np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y])
    return np.linalg.qr(surfaces)[0].astype(np.float32)

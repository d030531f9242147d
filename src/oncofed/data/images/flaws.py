"""A net under every decoder: it notices pixels that cannot be a useful scan."""

from functools import lru_cache

import numpy as np

from oncofed.data.records import Flaw

_SIDE = 160  # pixels that are sampled along each side, at most
_FLAT = 12  # levels between the darkest and brightest, beyond a smooth shading
_DARK = 24  # the level that almost no pixel of a nearly black picture passes
_MOST_REGIONS = 8  # distinct values in a mask
_RINGING = 12  # levels by which JPEG blurs a mask's values


def flaw_of(pixels: np.ndarray) -> Flaw | None:
    down, across = (-(-side // _SIDE) for side in pixels.shape[:2])
    sample = np.atleast_3d(pixels[::down, ::across])
    if (sample == sample[0, 0]).all():
        return "blank" if (pixels == pixels[0, 0]).all() else "nearly flat"
    if _is_drawn(sample):
        return "drawn"
    rows = sample.reshape(-1, sample.shape[2]).astype(np.float32)
    shadings = _shadings(*sample.shape[:2])
    low, high = np.percentile(rows - shadings @ (shadings.T @ rows), [0.5, 99.5], axis=0)
    if (high - low).max() <= _FLAT:
        return "nearly flat"
    return "nearly black" if np.percentile(rows, 99) <= _DARK else None


def _is_drawn(sample: np.ndarray) -> bool:
    """Whether it is a few regions of one value each, as a mask is."""
    brightest = sample.max(axis=2)
    levels = np.bincount(brightest.ravel(), minlength=256)
    if np.count_nonzero(levels) <= _MOST_REGIONS:
        borders = (sample[1:] != sample[:-1]).any(axis=2).sum()
        stands_out = levels[0] or np.ptp(sample, axis=(0, 1)).max() >= 64
        return bool(stands_out and borders < 0.2 * brightest.size)
    # Black and white with soft edges, after JPEG or resizing.
    black, white = levels[: _RINGING + 1].sum(), levels[255 - _RINGING :].sum()
    between = levels.sum() - black - white
    is_clean = levels[:3].sum() + levels[-3:].sum() >= 0.8 * levels.sum()
    return bool(is_clean and between < min(black, white, 0.05 * levels.sum()))


@lru_cache(maxsize=16)
def _shadings(height: int, width: int) -> np.ndarray:
    """Orthonormal columns that span every quadratic surface, such as a lamp's vignette."""
    y, x = (grid.ravel() for grid in np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j])
    surfaces = np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y])
    return np.linalg.qr(surfaces)[0].astype(np.float32)

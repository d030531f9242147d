"""The distortions that make a scenario's sites differ in appearance (feature shift)."""

from collections.abc import Callable

import cv2
import numpy as np

from oncofed.data.images.prepare import as_rgb, resize

Random = np.random.Generator
_STUDY_SIDE = 224  # the aggregation study gives its sizes for this input
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13  # as Pillow sharpens


def _affine(
    pixels: np.ndarray, linear: np.ndarray, border: int = cv2.BORDER_CONSTANT
) -> np.ndarray:
    height, width = pixels.shape[:2]
    centre = np.array([width - 1, height - 1]) / 2
    matrix = np.column_stack([linear, centre - linear @ centre])
    return cv2.warpAffine(pixels, matrix, (width, height), borderMode=border)


def _blend(pixels: np.ndarray, other: np.ndarray, factor: float) -> np.ndarray:
    return cv2.addWeighted(pixels, factor, other, 1 - factor, 0)


def _grey(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 2 else as_rgb(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))


def _rotate(pixels: np.ndarray, degrees: float, random: Random) -> np.ndarray:
    rotation = cv2.getRotationMatrix2D((0, 0), random.uniform(-degrees, degrees), 1)
    return _affine(pixels, rotation[:, :2])


def _shear(pixels: np.ndarray, degrees: float, random: Random) -> np.ndarray:
    slant = np.tan(np.radians(random.uniform(-degrees, degrees)))
    return _affine(pixels, np.array([[1, slant], [0, 1]]))


def _resize(pixels: np.ndarray, side: float, _: Random) -> np.ndarray:
    """Zooms as resizing to `side` would, but keeps the size of the model's input."""
    return _affine(pixels, np.eye(2) * side / _STUDY_SIDE, cv2.BORDER_REFLECT_101)


def _crop(pixels: np.ndarray, least_area: float, random: Random) -> np.ndarray:
    height, width = pixels.shape[:2]
    area, aspect = random.uniform(least_area, 1), (4 / 3) ** random.uniform(-1, 1)
    crop_width = min(width, max(1, round(width * (area * aspect) ** 0.5)))
    crop_height = min(height, max(1, round(height * (area / aspect) ** 0.5)))
    left, top = random.integers(width - crop_width + 1), random.integers(height - crop_height + 1)
    return resize(pixels[top : top + crop_height, left : left + crop_width], width, height)


def _blur(pixels: np.ndarray, sigma: float, random: Random) -> np.ndarray:
    scale = max(pixels.shape[:2]) / _STUDY_SIDE
    return cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.05, 1) * sigma * scale)


def _jitter(baseline_of: Callable[[np.ndarray], np.ndarray]) -> "Effect":
    return lambda pixels, amount, random: _blend(
        pixels, baseline_of(pixels), random.uniform(1 - amount, 1 + amount)
    )


Effect = Callable[[np.ndarray, float, Random], np.ndarray]
# These effects move pixels, so an image's boxes must move with them.
MOVING = ("rotate", "shear", "resize", "crop", "flip-horizontal", "flip-vertical")
EFFECTS: dict[str, Effect] = {
    "rotate": _rotate,
    "shear": _shear,
    "resize": _resize,
    "crop": _crop,
    "blur": _blur,
    "brightness": _jitter(np.zeros_like),
    "contrast": _jitter(lambda pixels: np.full_like(pixels, round(_grey(pixels).mean()))),
    "saturation": _jitter(_grey),
    "sharpen": lambda pixels, factor, _: _blend(pixels, cv2.filter2D(pixels, -1, _SMOOTH), factor),
    "greyscale": lambda pixels, *_: _grey(pixels),
    "flip-horizontal": lambda pixels, *_: cv2.flip(pixels, 1),
    "flip-vertical": lambda pixels, *_: cv2.flip(pixels, 0),
}

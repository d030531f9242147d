"""Turns decoded pixels into the model's input: crop, resize, equalise."""

import cv2
import numpy as np

from oncofed.data.images.breast import crop_to_breast
from oncofed.data.settings import Preparation

_SCREEN = 1024  # pixels


def prepare(pixels: np.ndarray, preparation: Preparation) -> np.ndarray:
    if preparation.crop_breast:
        pixels = crop_to_breast(pixels)
    pixels = resize(pixels, *preparation.width_and_height)
    return equalise(pixels) if preparation.clahe else pixels


def resize(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resizes by stretching rather than cropping, since a lesion may lie at the edge."""
    is_downscaling = width <= pixels.shape[1] and height <= pixels.shape[0]
    method = cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR
    return cv2.resize(pixels, (width, height), interpolation=method)


def thumbnail(pixels: np.ndarray, longest_side: int = _SCREEN) -> np.ndarray:
    """Returns the whole image, no larger than a screen."""
    scale = min(1, longest_side / max(pixels.shape[:2]))
    return resize(pixels, *(max(1, round(scale * side)) for side in pixels.shape[1::-1]))


def equalise(pixels: np.ndarray) -> np.ndarray:
    """Applies CLAHE (contrast-limited adaptive histogram equalisation) to the lightness alone."""
    clahe = cv2.createCLAHE(clipLimit=2.0, tileGridSize=(8, 8))
    if pixels.ndim == 2:
        return clahe.apply(pixels)
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB)
    lab[..., 0] = clahe.apply(np.ascontiguousarray(lab[..., 0]))
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)

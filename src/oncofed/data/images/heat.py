"""Colours a heat map, and lays it over its image."""

import cv2
import numpy as np

_OPACITY = 0.65


def colours_of(heat: np.ndarray) -> np.ndarray:
    return cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]


def overlaid(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    grey = pixels.mean(axis=2, keepdims=True)  # so that a stain is not taken for heat
    alpha = _OPACITY * heat[..., None] ** 0.75
    return (alpha * colours_of(heat) + (1 - alpha) * grey).astype(np.uint8)

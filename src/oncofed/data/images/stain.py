"""Stain augmentation, after Tellez et al. (2018): more or less of each dye in an H&E image."""

import cv2
import numpy as np

# The optical densities of haematoxylin, eosin and DAB, in RGB (Ruifrok and Johnston, 2001).
_DYES = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_DYES /= np.linalg.norm(_DYES, axis=1, keepdims=True)
_DENSITIES = -np.log(np.arange(1, 257, dtype=np.float32) / 256)  # of each pixel value
_CAST = 0.25  # of the amount: how much dye is added or taken away everywhere


def restained(pixels: np.ndarray, amount: float, random: np.random.Generator) -> np.ndarray:
    """RGB pixels, with each dye scaled by up to 1 ± amount."""
    factors, casts = random.uniform(-amount, amount, (2, 3))
    linear = np.linalg.inv(_DYES) @ np.diag(1 + factors) @ _DYES
    change = np.column_stack([linear.T, _CAST * casts @ _DYES])
    densities = cv2.transform(cv2.LUT(pixels, _DENSITIES), change)
    return (256 * np.exp(-densities) - 1).round().clip(0, 255).astype(np.uint8)

"""Stain augmentation, after Tellez et al. (2018): more or less of each stain in an H&E image."""

import cv2
import numpy as np

# The optical densities of haematoxylin, eosin and DAB, in RGB (Ruifrok and Johnston, 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_STAINS /= np.linalg.norm(_STAINS, axis=1, keepdims=True)
_DENSITIES = -np.log(np.arange(1, 257, dtype=np.float32) / 256)  # of each pixel value
_BIAS = 0.25  # of the amount: how much stain is added or taken away everywhere


def restained(pixels: np.ndarray, amount: float, random: np.random.Generator) -> np.ndarray:
    """Returns the RGB pixels with each stain's concentration scaled by up to 1 ± amount."""
    factors, biases = random.uniform(-amount, amount, (2, 3))
    linear = np.linalg.inv(_STAINS) @ np.diag(1 + factors) @ _STAINS
    affine = np.column_stack([linear.T, _BIAS * biases @ _STAINS])
    densities = cv2.transform(cv2.LUT(pixels, _DENSITIES), affine)
    return (256 * np.exp(-densities) - 1).round().clip(0, 255).astype(np.uint8)

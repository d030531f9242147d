"""Random rotation, flips, zoom and contrast for training batches."""

import cv2
import numpy as np

from oncofed.data.settings import AugmentSettings


def augment(
    batch: np.ndarray, settings: AugmentSettings, random: np.random.Generator
) -> np.ndarray:
    """A changed copy of uint8 (images, height, width, 3)."""
    _, height, width, _ = batch.shape
    centre = np.array([width - 1, height - 1]) / 2
    may_flip = np.isin(["horizontal", "vertical"], settings.flips) | (settings.flips == "both")
    changed = np.empty_like(batch)
    for pixels, result in zip(batch, changed, strict=True):
        turn, zoom, contrast, *coins = random.uniform(-1, 1, 5)
        linear = cv2.getRotationMatrix2D((0, 0), turn * settings.rotation, 1 + zoom * settings.zoom)
        linear = linear[:, :2] * np.where(may_flip & (np.array(coins) < 0), -1, 1)
        matrix = np.column_stack([linear, centre - linear @ centre])
        # Black corners, or the blur of linear interpolation, would set training images apart.
        moved = cv2.warpAffine(
            pixels,
            matrix,
            (width, height),
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REFLECT_101,
        )
        change, mean = contrast * settings.contrast, sum(cv2.mean(moved)) / 3
        cv2.addWeighted(moved, 1 + change, moved, 0, -change * mean, dst=result)
    return changed

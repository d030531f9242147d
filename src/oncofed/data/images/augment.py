"""Random rotation, flips, zoom and contrast for training batches."""

from dataclasses import dataclass

import cv2
import numpy as np

from oncofed.base.progress import Each
from oncofed.data.settings import AugmentSettings


@dataclass(frozen=True)
class Augmentation:
    """The random transform of each image of a batch."""

    maps: np.ndarray  # (images, 2, 2): linear, about the centre
    contrasts: np.ndarray  # 0 changes nothing


def draw_changes(
    n_images: int, settings: AugmentSettings, random: np.random.Generator
) -> Augmentation:
    may_flip = np.isin(["horizontal", "vertical"], settings.flips) | (settings.flips == "both")
    draws = random.uniform(-1, 1, (n_images, 5))
    maps = [
        cv2.getRotationMatrix2D((0, 0), angle * settings.rotation, 1 + zoom * settings.zoom)[:, :2]
        for angle, zoom in draws[:, :2]
    ]
    flips = np.where(may_flip & (draws[:, 3:] < 0), -1, 1)
    return Augmentation(np.array(maps) * flips[:, None], draws[:, 2] * settings.contrast)


def augment(batch: np.ndarray, changes: Augmentation, map_images: Each = map) -> np.ndarray:
    """Returns an augmented copy of a batch, which is uint8 (images, height, width, 3)."""
    _, height, width, _ = batch.shape
    centre = np.array([width - 1, height - 1]) / 2

    def transform(pixels: np.ndarray, linear: np.ndarray, contrast: float) -> np.ndarray:
        if not contrast and np.array_equal(linear, np.eye(2)):
            return pixels
        # Black corners, or the blur of linear interpolation, would set training images apart.
        warped = cv2.warpAffine(
            pixels,
            np.column_stack([linear, centre - linear @ centre]),
            (width, height),
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REFLECT_101,
        )
        mean = sum(cv2.mean(warped)) / 3
        return cv2.addWeighted(warped, 1 + contrast, warped, 0, -contrast * mean)

    return np.stack([*map_images(transform, batch, changes.maps, changes.contrasts)])

"""Where in a single image the evidence for a class lies."""

import cv2
import numpy as np
import torch

from oncofed.modalities.features import of_pixels
from oncofed.models.classifier import ImageClassifier
from oncofed.models.encoder import TokenEncoder
from oncofed.models.gradcam import above_median, gradcam_of

_REGIONS = 20  # each costs a pass of the encoder
_REACH = 0.8  # of a region's blur, in regions


def heat_of(model: ImageClassifier, pixels: np.ndarray, toward: int = 1) -> np.ndarray | None:
    """Returns an image's heat map, (height, width) from 0 to 1, or None if the model has none.

    A transformer's patches hold their own positions, so Grad-CAM draws much the same map for every
    image. It also cannot see what the class token adds.
    """
    draw = by_occlusion if isinstance(model.encoder, TokenEncoder) else gradcam_of
    return draw(model, pixels, toward)


def by_occlusion(model: ImageClassifier, pixels: np.ndarray, toward: int) -> np.ndarray:
    """Blurs each region in turn, and maps how far the evidence falls (Zeiler and Fergus, 2014)."""
    masks, image = _regions(*pixels.shape[:2]), pixels.astype(np.float32)
    blurred = cv2.GaussianBlur(image, (0, 0), max(pixels.shape[:2]) / 7)
    hidden = image + masks[..., None] * (blurred - image)
    features = of_pixels(model, np.concatenate([image[None], hidden]))
    with torch.no_grad():
        evidence = model.evidence(torch.from_numpy(features).to(model.device), toward).cpu().numpy()
    return above_median(np.tensordot(evidence[0] - evidence[1:], masks, 1))


def _regions(height: int, width: int) -> np.ndarray:
    """Returns (regions, height, width) round masks with soft edges, which together cover all."""
    rows = max(1, round((_REGIONS * height / width) ** 0.5))
    columns = max(1, round(_REGIONS / rows))
    y, x = np.mgrid[:height, :width] + 0.5
    squares = [
        (y * rows / height - row - 0.5) ** 2 + (x * columns / width - column - 0.5) ** 2
        for row in range(rows)
        for column in range(columns)
    ]
    return np.exp(-((np.array(squares, np.float32) / _REACH**2) ** 2) / 2)

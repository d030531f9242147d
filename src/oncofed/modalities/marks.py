"""Turns a lesion finder's attention into marks on a film."""

import cv2
import numpy as np
import torch

from oncofed.data.boxes.drawing import Place, marked
from oncofed.data.images.breast import Window
from oncofed.data.images.heat import overlaid
from oncofed.data.images.prepare import resize
from oncofed.models.classifier import LesionClassifier

_MOST_MARKS = 3
_LEAST_SHARE = 0.2  # of the first mark's attention, below which a place is not marked


def attention_on(model: LesionClassifier, patches: np.ndarray) -> np.ndarray:
    """Returns the finder's attention on one image, as (rows, columns)."""
    return model.finder.attention(torch.tensor(patches[None], device=model.device))[0].cpu().numpy()


def marks_on(attention: np.ndarray) -> list[Place]:
    """Returns the most suspicious places, strongest first; none if the finder learnt nothing."""
    if np.ptp(attention[attention > 0]) == 0:
        return []
    is_peak = attention == cv2.dilate(attention, np.ones((5, 5), np.uint8))
    peaks = np.argwhere(is_peak & (attention >= _LEAST_SHARE * attention.max()))
    strongest = sorted(peaks.tolist(), key=lambda peak: -attention[*peak])[:_MOST_MARKS]
    return [_centre_about(attention, *peak) for peak in strongest]


def with_marks(
    whole: np.ndarray, window: Window, pixels: np.ndarray, attention: np.ndarray
) -> np.ndarray:
    """Draws the whole film with its marks, beside the model's input with the finder's map."""
    film = marked(whole, [window.in_file(*place) for place in marks_on(attention)])
    size = round(pixels.shape[1] * len(film) / len(pixels)), len(film)
    heat = cv2.resize(attention / attention.max(), size, interpolation=cv2.INTER_CUBIC).clip(0, 1)
    gap = np.full((len(film), len(film) // 60 + 1, 3), 255, np.uint8)
    return np.hstack([film, gap, overlaid(resize(pixels, *size), heat)])


def _centre_about(attention: np.ndarray, row: int, column: int) -> Place:
    """Returns the attention's centroid over a patch and its neighbours: lesions keep to no grid."""
    near = np.pad(attention, 1)[row : row + 3, column : column + 3]
    down, across = (near.sum(axis=axis) @ [-1, 0, 1] / near.sum() for axis in (1, 0))
    rows, columns = attention.shape
    return float(column + 0.5 + across) / columns, float(row + 0.5 + down) / rows

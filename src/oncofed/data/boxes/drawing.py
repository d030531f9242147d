"""Puts boxes and marks where they lie in a picture."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from oncofed.data.images.breast import BLACK, Window
from oncofed.data.images.prepare import as_rgb
from oncofed.data.records import Box

Place = tuple[float, float]  # x and y, in fractions of the width and the height
_LEAST_TISSUE = 0.25
_GREEN, _ORANGE, _YELLOW = (0, 230, 120), (255, 110, 0), (255, 220, 90)


def filled(boxes: Iterable[Box], window: Window, shape: tuple[int, ...]) -> np.ndarray:
    """Returns a mask of the window, which is 255 in the boxes and 0 elsewhere."""
    mask, (height, width) = np.zeros(shape, np.uint8), shape[:2]
    for box in map(window.seen, boxes):
        mask[_span(box.top, box.bottom, height), _span(box.left, box.right, width)] = 255
    return mask


def misses_tissue(box: Box, window: Window, pixels: np.ndarray) -> bool:
    """Says whether the box covers next to no tissue in the model's input."""
    inside = pixels[filled([box], window, pixels.shape[:2]) > 0]
    return not inside.size or bool(np.mean(inside > BLACK) < _LEAST_TISSUE)


def _span(start: float, end: float, side: int) -> slice:
    """Returns the pixels between two fractions of a side: at least one, unless wholly outside."""
    first = round(start * side)
    return slice(max(first, 0), max(round(end * side), first + 1, 0))


def outlined(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Returns the picture, with a line around each region of a mask."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(as_rgb(pixels).copy(), contours, -1, _GREEN, _line_width(pixels))


def marked(pixels: np.ndarray, points: Sequence[Place]) -> np.ndarray:
    """Returns the picture, with a ring around each point. The first stands out."""
    drawn, (height, width), line = as_rgb(pixels).copy(), pixels.shape[:2], _line_width(pixels)
    for rank, (x, y) in enumerate(points):
        colour, thickness = (_YELLOW, line) if rank else (_ORANGE, 2 * line)
        centre = int(x * width), int(y * height)
        cv2.circle(drawn, centre, max(height, width) // 22, colour, thickness, cv2.LINE_AA)
    return drawn


def _line_width(pixels: np.ndarray) -> int:
    return max(1, round(max(pixels.shape[:2]) / 500))

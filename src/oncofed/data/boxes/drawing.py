"""Puts boxes and marks where they lie in a picture."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from oncofed.data.images.breast import BLACK, Window
from oncofed.data.images.prepare import as_rgb
from oncofed.data.records import Box

Place = tuple[float, float]  # across and down, in shares of the width and the height
_LEAST_TISSUE = 0.25
_GREEN, _ORANGE, _YELLOW = (0, 230, 120), (255, 110, 0), (255, 220, 90)


def filled(boxes: Iterable[Box], window: Window, shape: tuple[int, ...]) -> np.ndarray:
    """A picture of the window, which is 255 in the boxes and 0 elsewhere."""
    mask, (height, width) = np.zeros(shape, np.uint8), shape[:2]
    for box in map(window.seen, boxes):
        mask[_span(box.top, box.bottom, height), _span(box.left, box.right, width)] = 255
    return mask


def is_on_air(box: Box, window: Window, pixels: np.ndarray) -> bool:
    """Whether it shows next to nothing of the model's input."""
    inside = pixels[filled([box], window, pixels.shape[:2]) > 0]
    return not inside.size or bool(np.mean(inside > BLACK) < _LEAST_TISSUE)


def _span(start: float, end: float, side: int) -> slice:
    """At least one pixel, unless it lies wholly outside."""
    first = round(start * side)
    return slice(max(first, 0), max(round(end * side), first + 1, 0))


def outlined(pixels: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The picture, with a line around each region of a mask."""
    contours, _ = cv2.findContours(inside.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(as_rgb(pixels).copy(), contours, -1, _GREEN, _line_for(pixels))


def marked(pixels: np.ndarray, places: Sequence[Place]) -> np.ndarray:
    """The picture, with a ring around each place. The first stands out."""
    drawn, (height, width), line = as_rgb(pixels).copy(), pixels.shape[:2], _line_for(pixels)
    for rank, (x, y) in enumerate(places):
        colour, thickness = (_YELLOW, line) if rank else (_ORANGE, 2 * line)
        centre = int(x * width), int(y * height)
        cv2.circle(drawn, centre, max(height, width) // 22, colour, thickness, cv2.LINE_AA)
    return drawn


def _line_for(pixels: np.ndarray) -> int:
    return max(1, round(max(pixels.shape[:2]) / 500))

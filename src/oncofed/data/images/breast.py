"""Finds the breast in a mammogram, so that film labels and scanner borders can be left out."""

from dataclasses import dataclass

import cv2
import numpy as np

from oncofed.data.records import Box

BLACK = 5  # and below: the air around a breast
_WORKING_SIZE = 256  # pixels along each side; the outline needs no more


@dataclass(frozen=True)
class Window:
    """The part of a file that the model sees, in fractions of the file's width and height."""

    left: float = 0
    top: float = 0
    width: float = 1  # negative where it is mirrored, and `left` is then its right edge
    height: float = 1

    def seen(self, box: Box) -> Box:
        """Returns a box of the file in the window's coordinates. It may lie beyond the window."""
        left, right = sorted((x - self.left) / self.width for x in (box.left, box.right))
        top, bottom = ((y - self.top) / self.height for y in (box.top, box.bottom))
        return Box(left, top, right, bottom)

    def in_file(self, x: float, y: float) -> tuple[float, float]:
        """Returns a point of the window in the file's coordinates."""
        return self.left + x * self.width, self.top + y * self.height


def crop_to_breast(image: np.ndarray) -> np.ndarray:
    """Returns the breast on black, cropped to its outline, with the chest wall on the left."""
    return breast_in(image)[0]


def breast_in(image: np.ndarray) -> tuple[np.ndarray, Window]:
    """Returns the crop that `crop_to_breast` describes, and where it lies in the file."""
    grey = with_dark_background(image)
    outline = _outline(_shrink(grey))
    if not outline.any():
        return grey, Window()
    mask = cv2.resize(outline * 255, grey.shape[::-1], interpolation=cv2.INTER_LINEAR) > 127
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    bounds = np.s_[top : top + height, left : left + width]
    breast, columns = (grey * mask)[bounds], mask[bounds].sum(axis=0)
    faces_left = columns[: width // 2].sum() < columns[width - width // 2 :].sum()
    if faces_left:
        breast, left, width = breast[:, ::-1], left + width, -width
    file_height, file_width = grey.shape
    window = Window(left / file_width, top / file_height, width / file_width, height / file_height)
    return np.ascontiguousarray(breast), window


def with_dark_background(image: np.ndarray) -> np.ndarray:
    """Returns the mammogram in grey, inverted if its background is white."""
    grey = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return 255 - grey if _has_white_background(_shrink(grey)) else grey


def _shrink(grey: np.ndarray) -> np.ndarray:
    return cv2.resize(grey, (_WORKING_SIZE, _WORKING_SIZE), interpolation=cv2.INTER_AREA)


def _has_white_background(small: np.ndarray) -> bool:
    """Says whether the air is white, as in MONOCHROME1 films that an export never inverted."""
    return bool((small > 235).mean() > max(0.2, 2 * (small < 20).mean()))


def _outline(small: np.ndarray) -> np.ndarray:
    """Returns a 0/1 mask of the largest bright region."""
    smooth = cv2.GaussianBlur(small, (5, 5), 0)
    # Otsu's level parts dense tissue from the rest; the skin line lies much nearer to the air.
    otsu_level, _ = cv2.threshold(smooth, 0, 255, cv2.THRESH_BINARY + cv2.THRESH_OTSU)
    dark = smooth[smooth <= otsu_level]
    air = float(np.median(dark)) if dark.size else 0.0
    bright = (smooth > air + 0.15 * (otsu_level - air)).astype(np.uint8)
    # Digitised films have bright edges that would bridge the breast and its label.
    rim = _WORKING_SIZE // 40
    bright[:rim] = bright[-rim:] = 0
    bright[:, : rim // 2] = bright[:, -(rim // 2) :] = 0
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (15, 15))
    opened = cv2.morphologyEx(bright, cv2.MORPH_OPEN, disc)
    contours, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    outline = np.zeros_like(small)
    if contours:
        cv2.drawContours(outline, [max(contours, key=cv2.contourArea)], -1, 1, cv2.FILLED)
    return outline

"""What every decoder returns and raises, and the rules that they share."""

from dataclasses import dataclass

import numpy as np

MOST_PIXELS = 80_000_000  # twice the largest digitised film
WHOLE_SLIDE = (
    "it is a whole slide. Cut it into tiles, and list them in a table with a patient column."
)


class UnreadableError(Exception):
    """The file cannot be used. The message gives the cause and the cure, without the path."""


class NotAnImageError(UnreadableError):
    """A valid DICOM object with no pixels, such as a structured report."""


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray  # uint8, (height, width) if grey or (height, width, 3)
    format: str
    patient: str | None = None


def check_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise UnreadableError(
            f"{width:,} × {height:,} pixels is past the limit of {MOST_PIXELS:,}. "
            "Shrink it, or cut it into tiles."
        )


def full_scale(largest: float) -> int:
    """White, for deep integers of unstated depth: 12-bit data often sits in 16-bit files."""
    return next((2**bits - 1 for bits in (8, 10, 12, 14, 16) if largest < 2**bits), int(largest))


def ramp(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Values on a scale from 0 to 1."""
    unit = values.astype(np.float32)
    unit -= black
    unit /= (white - black) or 1
    return np.clip(unit, 0, 1, out=unit)


def to_bytes(unit: np.ndarray) -> np.ndarray:
    return (unit * 255 + 0.5).astype(np.uint8)

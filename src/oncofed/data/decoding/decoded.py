"""What every decoder returns and raises, and the rules that they share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

MOST_PIXELS = 80_000_000  # twice the largest digitised film
_PIXELS_AT_ONCE = 2**20  # so that temporaries stay small beside a large image
_GLASS = 200  # the least brightness of a slide without tissue
WHOLE_SLIDE = "it is a whole slide, not a single image. Slides need a model of their own."
FEATURE_FILE = "it holds features, not a single image. Such files need a model of their own."


class UnreadableError(Exception):
    """The file cannot be used. The message gives the cause and the cure, without the path."""


class BagError(UnreadableError):
    """The file is a whole slide or its features, which `data/slides` reads."""


class NotAnImageError(UnreadableError):
    """A valid DICOM object with no pixels, such as a structured report."""


class NotAScanError(UnreadableError):
    """A valid DICOM object whose pixels were drawn or computed, such as a segmentation."""


@dataclass(frozen=True)
class Decoded:
    """An image's 8-bit pixels, with what its header says of it."""

    pixels: np.ndarray  # uint8, (height, width) if grey or (height, width, 3)
    format: str
    patient: str | None = None  # from DICOM tags, as is the rest
    study: str | None = None
    position: str = ""  # a mammogram's side and view


def stamp_of(path: Path) -> tuple[str, int, int, int]:
    """Returns a key that changes when the file does, even if it keeps its size and its date."""
    try:
        status = path.stat()
    except OSError as error:
        raise UnreadableError(f"{error.strerror}. Check the path or link.") from error
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def damaged(error: Exception, cure: str) -> UnreadableError:
    detail = " ".join(str(error).split())[:120] or type(error).__name__
    return UnreadableError(f"it is damaged ({detail}). {cure}")


def check_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise UnreadableError(
            f"{width:,} × {height:,} pixels is past the limit of {MOST_PIXELS:,}. "
            "Shrink it, or cut it into tiles."
        )


def full_scale(largest: float) -> int:
    """Returns the white level of integers of unstated depth: 16-bit files often hold 12 bits."""
    return next((2**bits - 1 for bits in (8, 10, 12, 14, 16) if largest < 2**bits), int(largest))


def ramp(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Rescales the values linearly, from 0 at `black` to 1 at `white`, and clips them."""
    unit = values.astype(np.float32)
    unit -= black
    unit /= (white - black) or 1
    return np.clip(unit, 0, 1, out=unit)


def to_bytes(unit: np.ndarray) -> np.ndarray:
    return (unit * 255 + 0.5).astype(np.uint8)


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """Scales integers or floats whose range no header states to 8 bits."""
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise UnreadableError("some pixels are not numbers. Export it again as integers.")
    is_float = values.dtype.kind == "f"
    if is_float and low > -0.1 and high < 1.1:  # resampling overshoots a little
        low, high = 0, 1
    elif low >= 0 and not (is_float and any((rows % 1).any() for rows in _strips(values))):
        low, high = 0, full_scale(high)
    return np.concatenate([to_bytes(ramp(rows, low, high)) for rows in _strips(values)])


def flattened(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Makes transparent parts air in a mammogram (black), and bare glass on a slide (white).

    Both are 8-bit and (height, width, channels). A slide shows colour, glass, or nothing at all.
    """
    if alpha.min() == 255:
        return colour
    strips = list(zip(_strips(colour), _strips(alpha), strict=True))
    has_colour, n_visible, n_bright = False, 0, 0
    for rows, opacity in strips:
        visible_pixels = rows[opacity[..., 0] > 0]
        has_colour |= not is_grey(visible_pixels)
        n_visible, n_bright = (
            n_visible + len(visible_pixels),
            n_bright + int((visible_pixels[:, 0] >= _GLASS).sum()),
        )
    background = 255 if has_colour or n_bright >= 0.9 * n_visible else 0

    def blended(rows: np.ndarray, opacity: np.ndarray) -> np.ndarray:
        weight = opacity.astype(np.uint16)
        return ((rows * weight + background * (255 - weight) + 127) // 255).astype(np.uint8)

    return np.concatenate([blended(*strip) for strip in strips])


def is_grey(channels: np.ndarray) -> bool:
    first, *others = np.moveaxis(channels, -1, 0)
    return all(np.array_equal(first, other) for other in others)


def _strips(pixels: np.ndarray) -> list[np.ndarray]:
    height, width = pixels.shape[:2]
    return np.array_split(pixels, min(height, height * width // _PIXELS_AT_ONCE + 1))

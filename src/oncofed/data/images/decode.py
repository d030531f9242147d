"""The one decoder, for training and prediction alike: any image file to 8-bit pixels."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from oncofed.data.images.decoded import (
    MOST_PIXELS,
    WHOLE_SLIDE,
    Decoded,
    UnreadableError,
    check_size,
    full_scale,
    ramp,
    to_bytes,
)
from oncofed.data.sources.listing import SLIDE_SUFFIXES, starts_like_dicom

# Named, so that no file reaches a plug-in that runs another program.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "PPM", "WEBP", "GIF", "JPEG2000")
_BITS_PER_SAMPLE, _PHOTOMETRIC, _TILE_WIDTH, _SUB_IMAGES = 258, 262, 322, 330  # TIFF tags
_PNG_DEPTH = 24  # the byte that holds it


def decode(path: Path) -> Decoded:
    """The image's pixels, which depend on this file alone. Raises `UnreadableError`."""
    if path.suffix.lower() in SLIDE_SUFFIXES:
        raise UnreadableError(WHOLE_SLIDE)
    try:
        decoded = _decode(path)
    except UnreadableError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableError(
            f"it is past the limit of {MOST_PIXELS:,} pixels. Shrink it, or cut it into tiles."
        ) from error
    except UnidentifiedImageError as error:
        raise UnreadableError(
            "it is not a DICOM, PNG, JPEG, TIFF, PGM or BMP image. Convert it, or copy it again."
        ) from error
    except (FileNotFoundError, PermissionError) as error:
        raise UnreadableError(f"{error.strerror}. Check the path and its permissions.") from error
    except Exception as error:  # decoders raise nearly every type on damaged files
        detail = " ".join(str(error).split())[:120] or type(error).__name__
        raise UnreadableError(f"it is damaged ({detail}). Copy or export it again.") from error
    pixels = decoded.pixels
    if pixels.ndim == 3 and _is_grey(pixels):
        pixels = pixels[..., 0]
    return replace(decoded, pixels=np.ascontiguousarray(pixels))


def _decode(path: Path) -> Decoded:
    with path.open("rb") as file:
        start = file.read(132)
    if not start:
        raise UnreadableError("the file is empty. Copy or export it again.")
    if starts_like_dicom(start):
        from oncofed.data.images.dicom import decode_dicom

        return decode_dicom(path)
    # Given a path, Pillow maps an uncompressed TIFF, and then scrambles one that is turned.
    with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
        kind = {"MPO": "JPEG", "PPM": "PGM"}.get(str(image.format), str(image.format))
        if image.format != "MPO":  # a camera's extra frames are previews
            _check_single_picture(image)
        check_size(*image.size)
        tags = getattr(image, "tag_v2", {})
        white_is_zero = tags.get(_PHOTOMETRIC) == 0
        bits = start[_PNG_DEPTH] if kind == "PNG" else np.max(tags.get(_BITS_PER_SAMPLE, 8))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            pixels = _from_deep(np.asarray(image), stated_depth=kind == "PGM")
            # Pillow applies WhiteIsZero to 8-bit files only.
            return Decoded(255 - pixels if white_is_zero else pixels, kind)
        return Decoded(_from_deep_colour(path) if bits == 16 else _from_8_bits(image), kind)


def _check_single_picture(image: Image.Image) -> None:
    tags = getattr(image, "tag_v2", {})
    if _SUB_IMAGES in tags and _TILE_WIDTH in tags:
        raise UnreadableError(WHOLE_SLIDE)
    frames, size = getattr(image, "n_frames", 1), image.size
    if frames == 1:
        return
    image.seek(1)
    shrinks, is_thumbnail = image.size != size, frames == 2 and max(image.size) <= 256
    image.seek(0)
    if not shrinks:
        raise UnreadableError(f"it holds {frames} frames. Save each as a file of its own.")
    if _TILE_WIDTH in tags or not (is_thumbnail and min(size) > 256):
        raise UnreadableError(WHOLE_SLIDE)


def _from_deep(values: np.ndarray, *, stated_depth: bool) -> np.ndarray:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise UnreadableError("some pixels are not numbers. Export it again as integers.")
    if stated_depth:  # Pillow has already stretched a PGM's own maximum to 16 bits
        low, high = 0, 65535
    elif values.dtype.kind == "f" and low > -0.1 and high < 1.1:  # resampling overshoots a little
        low, high = 0, 1
    elif low >= 0 and np.array_equal(values, values.round()):
        low, high = 0, full_scale(high)
    return to_bytes(ramp(values, low, high))


def _from_deep_colour(path: Path) -> np.ndarray:
    """Pillow keeps only the upper byte of 16-bit colour, which turns 12-bit data black."""
    values = np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))
    colour = _from_deep(values[..., 2::-1], stated_depth=False)
    if values.shape[2] == 3:
        return colour
    return _flattened(np.dstack([colour, (values[..., 3] >> 8).astype(np.uint8)]))


def _from_8_bits(image: Image.Image) -> np.ndarray:
    if not image.has_transparency_data:
        return np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))
    return _flattened(np.asarray(image.convert("RGBA")))


def _flattened(rgba: np.ndarray) -> np.ndarray:
    """Transparent parts become air in a mammogram (black) and bare glass on a slide (white)."""
    colour, alpha = rgba[..., :3], rgba[..., 3:]
    if alpha.min() == 255:
        return colour
    background = 0 if _is_grey(colour[alpha[..., 0] > 0]) else 255
    opacity = alpha.astype(np.float32) / 255
    return (colour * opacity + background * (1 - opacity) + 0.5).astype(np.uint8)


def _is_grey(rgb: np.ndarray) -> bool:
    return np.array_equal(rgb[..., 0], rgb[..., 1]) and np.array_equal(rgb[..., 0], rgb[..., 2])

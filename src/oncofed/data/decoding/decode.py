"""The one decoder, for training and prediction alike: any image file to 8-bit pixels."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from oncofed.data.decoding.decoded import (
    FEATURE_FILE,
    MOST_PIXELS,
    WHOLE_SLIDE,
    BagError,
    Decoded,
    UnreadableError,
    check_size,
    damaged,
    flattened,
    is_grey,
    ramp,
    to_8_bits,
    to_bytes,
)
from oncofed.data.sources.listing import (
    FEATURE_SUFFIXES,
    SLIDE_SUFFIXES,
    TIFF_STARTS,
    starts_like_dicom,
)

# Pillow's formats are listed, so that no file reaches a plug-in that runs another program.
_FORMATS = ("PNG", "JPEG", "BMP", "PPM", "WEBP", "GIF", "JPEG2000")
# The keys are the start of the `ftyp` brand that such a file opens with.
_PHONE_FORMATS = {b"hei": "HEIC", b"hev": "HEIC", b"avi": "AVIF"} | dict.fromkeys(
    (b"mif", b"msf"), "HEIF (HEIC)"
)
_PNG_DEPTH = 24  # the offset of the byte that holds a PNG's bit depth


def decode(path: Path) -> Decoded:
    """Returns the image's pixels, which depend on this file alone. Raises `UnreadableError`."""
    if path.suffix.lower() in SLIDE_SUFFIXES:
        raise BagError(WHOLE_SLIDE)
    if path.suffix.lower() in FEATURE_SUFFIXES:
        raise BagError(FEATURE_FILE)
    try:
        decoded = _decode(path)
    except UnreadableError:
        raise
    except MemoryError as error:
        raise UnreadableError(
            "there is not enough memory to read it. Shrink it, or lower --threads."
        ) from error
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
        raise damaged(error, "Copy or export it again.") from error
    return replace(decoded, pixels=with_fewest_channels(decoded.pixels))


def with_fewest_channels(pixels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pixels[..., 0] if pixels.ndim == 3 and is_grey(pixels) else pixels)


def _decode(path: Path) -> Decoded:
    with path.open("rb") as file:
        start = file.read(132)
    if not start:
        raise UnreadableError("the file is empty. Copy or export it again.")
    if starts_like_dicom(start):
        from oncofed.data.decoding.dicom import decode_dicom

        return decode_dicom(path)
    if start.startswith(TIFF_STARTS):
        from oncofed.data.decoding.tiff import decode_tiff

        return decode_tiff(path)
    if start[4:8] == b"ftyp" and (name := _PHONE_FORMATS.get(start[8:11])):
        raise UnreadableError(
            f"it is a picture in {name}, as phones save them, whatever its name says. Export it as "
            "JPEG or PNG; renaming it is not enough."
        )
    with Image.open(path, formats=_FORMATS) as image:
        kind = {"MPO": "JPEG", "PPM": "PGM"}.get(str(image.format), str(image.format))
        if (frames := frames_in(image)) > 1:
            raise UnreadableError(f"it holds {frames} frames. Save each as a file of its own.")
        check_size(*image.size)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        if kind == "PGM" and image.mode.startswith("I"):  # which Pillow stretches to 16 bits
            return Decoded(to_bytes(ramp(np.asarray(image), 0, 65535)), kind)
        if image.mode.startswith(("I", "F")):
            return Decoded(to_8_bits(np.asarray(image)), kind)
        is_16_bit = kind == "PNG" and start[_PNG_DEPTH] == 16
        return Decoded(_from_16_bit_colour(path) if is_16_bit else from_8_bits(image), kind)


def frames_in(image: Image.Image) -> int:
    """Counts an image's frames. A camera's further frames (MPO) are only previews."""
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def _from_16_bit_colour(path: Path) -> np.ndarray:
    """Reads a 16-bit colour PNG. Pillow keeps only the upper byte, turning 12-bit data black."""
    values = np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))
    colour = to_8_bits(values[..., 2::-1])
    if values.shape[2] == 3:
        return colour
    return flattened(colour, to_8_bits(values[..., 3:]))


def from_8_bits(image: Image.Image) -> np.ndarray:
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    image.close()  # frees its copy of the pixels
    return flattened(pixels[..., :3], pixels[..., 3:]) if mode == "RGBA" else pixels

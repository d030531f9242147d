"""Turns NumPy's arrays and Pillow's images into the pixels that their files would give."""

import numpy as np
from PIL import Image, ImageOps

from oncofed.base.errors import OncofedError
from oncofed.data.decoding.decode import frames_in, from_8_bits, with_fewest_channels
from oncofed.data.decoding.decoded import (
    Decoded,
    UnreadableError,
    check_size,
    flattened,
    to_8_bits,
)

InMemory = np.ndarray | Image.Image
_CHANNELS = 1, 3, 4


def is_one_image(value: object) -> bool:
    """Says whether it is an image, and not an array of several, or of paths."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "OSU" and value.ndim < 4
    return isinstance(value, Image.Image)


def decoded_from(image: InMemory, name: str) -> Decoded:
    """name: what a message calls the image."""
    try:
        pixels = _of_array(image) if isinstance(image, np.ndarray) else _of_pillow(image)
    except UnreadableError as error:
        raise OncofedError(f"{name}: {error}") from error
    return Decoded(with_fewest_channels(pixels), "array")


def _of_pillow(image: Image.Image) -> np.ndarray:
    check_size(*image.size)
    is_deep = image.mode.startswith(("I", "F"))
    if is_deep and image.format in ("TIFF", "PPM"):
        raise UnreadableError("Pillow loses what its file says of black and white. Give its path.")
    try:
        frames = frames_in(image)
        upright = ImageOps.exif_transpose(image)  # a copy, which may be closed
    except Exception as error:  # Pillow raises nearly every type
        raise UnreadableError(
            "its file is damaged, or was closed before the image was loaded. Give its path."
        ) from error
    if frames > 1:
        raise UnreadableError(f"it holds {frames} frames. Give each as an image of its own.")
    return _of_array(np.asarray(upright)) if is_deep else from_8_bits(upright)


def _of_array(values: np.ndarray) -> np.ndarray:
    if values.ndim == 2:
        values = values[..., None]
    if values.ndim != 3 or values.shape[2] not in _CHANNELS or not values.size:
        raise UnreadableError(
            f"its shape is {values.shape}. Give (height, width), or (height, width, channels) with "
            "the colours last, as RGB or RGBA. Give several images as a list."
        )
    check_size(values.shape[1], values.shape[0])
    if np.ma.is_masked(values) or (values.dtype.kind == "f" and np.isnan(values).any()):
        raise UnreadableError("some of its values are masked or NaN. Fill those in.")
    is_whole = values.dtype.kind in "iu"
    if not (is_whole or (values.dtype.kind == "f" and _has_a_known_white(values))):
        raise UnreadableError(
            "its values are neither whole numbers nor fractions from 0 to 1. Give the pixels as "
            "they were read, and not normalised."
        )
    if values.shape[2] == 4:
        return flattened(to_8_bits(values[..., :3]), to_8_bits(values[..., 3:]))
    return to_8_bits(values)


def _has_a_known_white(floats: np.ndarray) -> bool:
    return bool((floats.min() > -0.1 and floats.max() < 1.1) or not (floats % 1).any())

"""A pydicom decoder plug-in, on imagecodecs, for JPEG Lossless, JPEG-LS and JPEG 2000.

pydicom's own plug-ins for JPEG Lossless are under the GPL (pylibjpeg-libjpeg), or abort the whole
process on some damaged files (GDCM).
"""

import math
from collections.abc import Callable

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

PLUGIN = "oncofed"
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_UNCONVERTED = {"colorspace": "RGB", "outcolorspace": "RGB"}  # since pydicom converts any YBR
_CODECS: dict[str, Callable[..., np.ndarray]] = {
    uid.JPEGLossless: imagecodecs.jpeg8_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_decode,
    uid.JPEG2000: imagecodecs.jpeg2k_decode,
    uid.HTJ2KLossless: imagecodecs.jpeg2k_decode,
    uid.HTJ2KLosslessRPCL: imagecodecs.jpeg2k_decode,
    uid.HTJ2K: imagecodecs.jpeg2k_decode,
}


def is_available(syntax: str) -> bool:
    """Says whether the plug-in decodes this transfer syntax. pydicom calls it by this name."""
    return syntax in _CODECS


def decode_frame(stream: bytes, runner: DecodeRunner) -> bytes:
    """Returns one frame's stored values, and tells `runner` how they are laid out."""
    syntax = runner.transfer_syntax
    # Of a stream that is cut short, libjpeg would make up the rest, and CharLS can take seconds.
    has_end = _END_OF_IMAGE in stream.rpartition(_START_OF_SCAN)[2]
    if not has_end and syntax not in uid.JPEG2000TransferSyntaxes:
        raise ValueError("the stream is cut short")
    # The header's size has been checked, and the codecs refuse a frame that overflows the buffer.
    n_samples = runner.rows * runner.columns * runner.samples_per_pixel
    buffer = bytearray(n_samples * math.ceil(runner.bits_allocated / 8))
    is_colour_jpeg = syntax in uid.JPEGTransferSyntaxes and runner.samples_per_pixel == 3
    values = _CODECS[syntax](stream, out=buffer, **(_UNCONVERTED if is_colour_jpeg else {}))
    if values.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("the stream and the header state different sizes")
    runner.set_option("bits_allocated", 8 * values.itemsize)
    runner.set_option("planar_configuration", 0)
    return values.tobytes()


for _syntax in _CODECS:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))

"""Decodes TIFF to 8-bit pixels, whatever its depth, its sample type and its planes' layout."""

import logging
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image, ImageOps, TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from oncofed.data.decoding.decoded import (
    MOST_PIXELS,
    WHOLE_SLIDE,
    BagError,
    Decoded,
    UnreadableError,
    check_size,
    flattened,
    ramp,
    to_8_bits,
    to_bytes,
)

Page = Any  # a TiffPage, whose attributes are loosely typed
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_MOST_PAGES = 1000  # Later pages are not looked at.
_THUMBNAIL = 256  # pixels
_ORIENTATION = 274
logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it remarks on harmless oddities
TiffImagePlugin.READ_LIBTIFF = True  # before version 13, Pillow itself misreads uncompressed YCbCr


def decode_tiff(path: Path) -> Decoded:
    with tifffile.TiffFile(path) as file:
        pages = _pages_of_one_picture(file)
        for page in pages:
            _check(page, file.filehandle.size)
        page = pages[0]
        if _needs_libtiff(page):
            with path.open("rb") as raw, Image.open(raw, formats=["TIFF"]) as image:
                return Decoded(np.asarray(ImageOps.exif_transpose(image).convert("RGB")), "TIFF")
        planes = [_samples(channel) for channel in pages]
        pixels = _displayed(np.dstack(planes) if len(planes) > 1 else planes[0], page)
        return Decoded(_upright(pixels, page.tags.valueof(_ORIENTATION, 1)), "TIFF")


def _pages_of_one_picture(file: tifffile.TiffFile) -> list[Page]:
    """Returns one page, or three that the file declares to be channels. It skips a thumbnail."""
    pages: list[Page] = [page.aspage() for page in islice(file.pages, _MOST_PAGES)]
    if not pages:
        raise ValueError("no page can be found")
    if pages[0].is_reduced:  # a thumbnail may come first, with the picture after or below it
        pages += [page.aspage() for page in islice(pages[0].pages or [], _MOST_PAGES)]
        pages.sort(key=lambda page: page.is_reduced)
    first, size = pages[0], _size(pages[0])
    same_size = [page for page in pages if _size(page) == size and not page.is_mask]
    others = [page for page in pages if _size(page) != size]
    is_thumbnail = len(others) == 1 and (
        (others[0].is_reduced and not first.is_tiled)
        or max(_size(others[0])) <= min(_THUMBNAIL, max(size) / 3)
    )
    is_vast = size[0] * size[1] > MOST_PIXELS and first.samplesperpixel >= 3
    if (first.is_tiled and (first.subifds or first.is_svs or is_vast)) or (
        others and not is_thumbnail
    ):
        raise BagError(WHOLE_SLIDE)
    if len(same_size) == 3 and first.samplesperpixel == 1:
        if file.series[0].axes in ("CYX", "SYX"):
            return same_size
        raise UnreadableError(
            "it holds 3 grey pages. If they are its red, green and blue, save it as one RGB "
            "picture; if not, save each as a file of its own."
        )
    # ImageJ may store a whole stack under one page.
    frames = max(len(same_size), first.imagedepth, (file.imagej_metadata or {}).get("images", 1))
    if frames > 1:
        raise UnreadableError(f"it holds {frames} frames. Save each as a file of its own.")
    return [first]


def _size(page: Page) -> tuple[int, int]:
    return page.imagewidth, page.imagelength


def _check(page: Page, file_size: int) -> None:
    check_size(*_size(page))
    check_size(page.tilewidth, page.tilelength)
    if page.dtype is None or page.dtype.kind not in "buif":
        raise UnreadableError(
            f"its pixels are of type {page.dtype or 'unknown'}. Export it as integers."
        )
    if page.samplesperpixel > 4 + (page.photometric == PHOTOMETRIC.SEPARATED):
        raise UnreadableError(f"it has {page.samplesperpixel} channels. Save it as grey or RGB.")
    # tifffile would fill a missing strip with zeros.
    pieces = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if len(pieces) < np.prod(page.chunked) or any(start + n > file_size for start, n in pieces):
        raise ValueError("it is cut short")


def _needs_libtiff(page: Page) -> bool:
    """Says whether the page has old-style JPEG, or colours that tifffile leaves unconverted."""
    if page.compression == COMPRESSION.OJPEG:
        return True
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression != COMPRESSION.JPEG
    return page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.SEPARATED)


def _samples(page: Page) -> np.ndarray:
    """Returns the page's values, as (height, width, samples)."""
    planes, _, height, width, interleaved = page.shaped
    values = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return np.moveaxis(values, 0, -1).reshape(height, width, planes * interleaved)


def _displayed(values: np.ndarray, page: Page) -> np.ndarray:
    if page.photometric == PHOTOMETRIC.PALETTE:
        table = page.colormap.T
        table = table >> 8 if table.max() > 255 else table  # some writers store 8 bits
        return table.astype(np.uint8)[values[..., 0].astype(np.uint16)]
    if page.photometric not in (*_GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
        name = getattr(page.photometric, "name", page.photometric)
        raise UnreadableError(f"its colours are of the kind {name}. Save it as grey or RGB.")
    n_colours = 3 if values.shape[2] >= 3 else 1
    if values.dtype.kind in "bu" and np.max(page.bitspersample) <= 8:
        # tifffile has already stretched samples of unequal depths, such as 5, 6 and 5 bits.
        white = 255 if isinstance(page.bitspersample, tuple) else 2**page.bitspersample - 1
        pixels = (values if white == 255 else to_bytes(ramp(values, 0, white)))[..., :n_colours]
    else:
        pixels = to_8_bits(values[..., :n_colours])
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels = 255 - pixels
    extra = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNASSALPHA
    if values.shape[2] > n_colours and extra != EXTRASAMPLE.UNSPECIFIED:
        opacity = values[..., n_colours:]
        is_shallow = values.dtype.kind in "bu" and page.bitspersample <= 8
        alpha = to_bytes(ramp(opacity, 0, white)) if is_shallow else to_8_bits(opacity)
        if extra == EXTRASAMPLE.ASSOCALPHA:  # the colours are already multiplied by it
            pixels = (pixels * np.uint16(255) // alpha.clip(1)).clip(0, 255).astype(np.uint8)
        pixels = flattened(pixels, alpha)
    return pixels


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::row_step, ::column_step]

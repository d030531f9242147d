"""Writes images as the model sees them, one by one and as a contact sheet."""

import io
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageOps

from oncofed.base.errors import OncofedError
from oncofed.base.files import write_bytes, write_text
from oncofed.base.grouping import gather
from oncofed.base.progress import bar
from oncofed.base.seeds import derive
from oncofed.data.boxes.drawing import filled, outlined
from oncofed.data.decoding.decode import decode
from oncofed.data.decoding.decoded import UnreadableError
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import View, load, window_of
from oncofed.data.images.prepare import as_rgb, thumbnail
from oncofed.data.records import Image
from oncofed.data.sources.listing import PREVIEW_MARK, list_folder

SHEET = "contact-sheet"
_SMALL = 640  # pixels
_COLUMNS, _MOST_ROWS, _TILE, _CAPTION = 10, 12, 144, 26


def write_previews(images: Sequence[Image], cache: Cache, view: View, folder: Path) -> None:
    paths = [image.path for image in images]
    write_pictures(paths, lambda index: _input_with_boxes(images[index], cache, view), folder)
    write_png(np.asarray(_contact_sheet(images, cache, view)), folder / f"{SHEET}.png")


def _input_with_boxes(image: Image, cache: Cache, view: View) -> np.ndarray:
    pixels = load(image, cache, view)["pixels"]
    if not image.boxes:
        return pixels
    return outlined(pixels, filled(image.boxes, window_of(image, cache, view), pixels.shape[:2]))


def write_pictures(paths: Sequence[Path], draw: Callable[[int], np.ndarray], folder: Path) -> None:
    """Writes a picture for each file, under its name. draw: takes the file's index."""
    claim_folder(folder, "--preview")
    with bar("Writing previews", len(paths)) as advance:
        taken = {SHEET}
        for index, path in enumerate(paths):
            write_png(draw(index), folder / f"{_unique(_stem(path), taken)}.png")
            advance(1)


def claim_folder(folder: Path, flag: str) -> None:
    """Marks the folder as holding oncofed's pictures, which are then never read as data."""
    if folder.is_dir() and not (folder / PREVIEW_MARK).exists() and list_folder(folder).images:
        raise OncofedError(f"{flag} would replace or hide images in {folder}. Name a new folder.")
    write_text(folder / PREVIEW_MARK, "")


def overlay_name(path: Path) -> str:
    """Names an overlay by its image's whole path, so that no later batch's picture replaces it."""
    return f"{_stem(path)[:80]}-{derive(0, str(path)):016x}"[:-8] + ".png"


def _stem(path: Path) -> str:
    """Drops the extension. A DICOM file that is named by its UID has none, only a last number."""
    return path.name if path.suffix[1:].isdigit() else path.stem


def _unique(stem: str, taken: set[str]) -> str:
    """Makes the name unique whatever its letter case, since some file systems ignore that."""
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name


def _contact_sheet(images: Sequence[Image], cache: Cache, view: View) -> PIL.Image.Image:
    """Draws rows of images for each class at each site, sampled evenly."""
    strata = list(gather(images, lambda image: (image.site, image.class_name)).values())
    quota = _COLUMNS * max(1, min(4, _MOST_ROWS // len(strata)))
    rows = []
    for group in strata[: 4 * _MOST_ROWS]:
        sample = [
            group[i] for i in np.linspace(0, len(group) - 1, min(quota, len(group)), dtype=int)
        ]
        rows += [sample[start : start + _COLUMNS] for start in range(0, len(sample), _COLUMNS)]
    size = (max(map(len, rows)) * (_TILE + 4), len(rows) * (_TILE + _CAPTION + 4))
    sheet = PIL.Image.new("RGB", size, "white")
    for row_index, row in enumerate(rows):
        for column_index, image in enumerate(row):
            left, top = column_index * (_TILE + 4) + 2, row_index * (_TILE + _CAPTION + 4) + 2
            picture = PIL.Image.fromarray(_input_with_boxes(image, cache, view))
            sheet.paste(ImageOps.contain(picture, (_TILE, _TILE)), (left, top))
            caption = f"{image.class_name[:24]}\n{image.path.name[:24]}".encode(errors="replace")
            ImageDraw.Draw(sheet).text((left, top + _TILE), caption.decode(), "black", spacing=1)
    return sheet


def small_picture(path: Path) -> np.ndarray:
    """Returns an image file as it is decoded, in RGB, and no larger than a page needs."""
    try:
        return as_rgb(thumbnail(decode(path).pixels, _SMALL))
    except UnreadableError as error:
        raise OncofedError(f"{path}: {error}") from None


def write_png(pixels: np.ndarray, path: Path) -> None:
    encoded = io.BytesIO()
    PIL.Image.fromarray(pixels).save(encoded, "PNG", compress_level=1)
    write_bytes(path, encoded.getvalue(), durable=False)

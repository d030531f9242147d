"""Decodes each file once, and from then on serves its pixels from the cache."""

import hashlib
import json
import warnings
from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.files import digest_of
from oncofed.base.progress import in_parallel
from oncofed.data.copies.matching import sketch
from oncofed.data.decoding.decode import decode
from oncofed.data.decoding.decoded import UnreadableError, stamp_of
from oncofed.data.decoding.flaws import flaw_of
from oncofed.data.images.breast import Window, breast_in
from oncofed.data.images.cache import Arrays, Cache, Key
from oncofed.data.images.prepare import prepare, thumbnail
from oncofed.data.records import Image, ImageInfo
from oncofed.data.settings import Preparation

MOST_DECODERS = 8  # each may hold a few hundred megabytes
# Raise this when more files are refused. What is cached of the other files stays valid.
_CHECKS_VERSION = 2


@dataclass(frozen=True)
class View:
    """Something computed from an image's pixels alone."""

    name: str
    compute: Callable[[np.ndarray], Arrays]
    crops_breast: bool = False

    def key(self, info: ImageInfo) -> Key:
        return self.name, info.picture


SKETCH = View("sketch", sketch)
THUMBNAIL = View("thumbnail", lambda pixels: {"pixels": thumbnail(pixels)})
WINDOW = View("window", lambda pixels: {"window": np.array(astuple(breast_in(pixels)[1]), float)})


def prepared(preparation: Preparation) -> View:
    """Returns the view that is the model's input."""
    name = preparation.preparation.model_dump_json()
    return View(
        name, lambda pixels: {"pixels": prepare(pixels, preparation)}, preparation.crop_breast
    )


def window_of(image: Image, cache: Cache, view: View) -> Window:
    """Returns the part of the file that a prepared view shows."""
    return Window(*load(image, cache, WINDOW)["window"].tolist()) if view.crops_breast else Window()


def examine_all(
    paths: list[Path], cache: Cache, views: list[View], threads: int
) -> list[ImageInfo | UnreadableError]:
    def attempt(path: Path) -> ImageInfo | UnreadableError:
        try:
            return examine(path, cache, views)
        except UnreadableError as error:
            return type(error)(str(error))  # without the traceback, which holds pixels

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # decoders remark on harmless oddities of headers
        return list(in_parallel("Reading images", attempt, paths, min(threads, MOST_DECODERS)))


def examine(path: Path, cache: Cache, views: list[View]) -> ImageInfo:
    """Describes the file, with the views left in the cache. Raises `UnreadableError`."""
    key = "described", _CHECKS_VERSION, *stamp_of(path)
    if stored := cache.get(key):
        info = ImageInfo(**json.loads(stored))
        if all(cache.has(view.key(info)) for view in views):
            return info
    decoded = decode(path)
    pixels = decoded.pixels
    picture = hashlib.sha256(repr(pixels.shape).encode())
    picture.update(pixels.data)
    info = ImageInfo(
        digest=digest_of(path),
        picture=picture.hexdigest()[:32],
        format=decoded.format,
        width=pixels.shape[1],
        height=pixels.shape[0],
        colour=pixels.ndim == 3,
        patient=decoded.patient,
        study=decoded.study,
        flaw=flaw_of(pixels),
        position=decoded.position,
    )
    for view in views:
        cache.arrays(view.key(info), partial(view.compute, pixels))
    cache.put(key, json.dumps(asdict(info)).encode())
    return info


def load(image: Image, cache: Cache, view: View) -> Arrays:
    """Returns a view of an examined image, which is decoded again only if the cache has lost it."""

    def compute() -> Arrays:
        try:
            if digest_of(image.path) == image.info.digest:
                return view.compute(decode(image.path).pixels)
        except (OSError, UnreadableError):
            pass
        raise OncofedError(
            f"{image.path} changed or went away during the run. Put it back, and run again."
        )

    return cache.arrays(view.key(image.info), compute)

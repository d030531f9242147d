"""Decodes each file once, and from then on serves its pixels from the cache."""

import hashlib
import json
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from oncofed.data.cache import Arrays, Cache, Key
from oncofed.data.decode import decode
from oncofed.data.decoded import UnreadableError
from oncofed.data.manifest import Facts, Image
from oncofed.data.matching import sketch
from oncofed.data.prepare import prepare
from oncofed.data.settings import Preparation
from oncofed.errors import OncofedError
from oncofed.files import digest_of
from oncofed.progress import in_parallel

MOST_DECODERS = 8  # each may hold a few hundred megabytes


@dataclass(frozen=True)
class View:
    """Something computed from an image's pixels alone."""

    name: str
    compute: Callable[[np.ndarray], Arrays]

    def key(self, facts: Facts) -> Key:
        return self.name, facts.picture


SKETCH = View("sketch", sketch)


def prepared(preparation: Preparation) -> View:
    name = preparation.preparation.model_dump_json()
    return View(name, lambda pixels: {"pixels": prepare(pixels, preparation)})


def examine_all(
    paths: list[Path], cache: Cache, views: list[View], threads: int
) -> list[Facts | UnreadableError]:
    def attempt(path: Path) -> Facts | UnreadableError:
        try:
            return examine(path, cache, views)
        except UnreadableError as error:
            return type(error)(str(error))  # without the traceback, which holds pixels

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # decoders remark on harmless oddities of headers
        return list(in_parallel("Reading images", attempt, paths, min(threads, MOST_DECODERS)))


def examine(path: Path, cache: Cache, views: list[View]) -> Facts:
    """The file's facts, with the views left in the cache. Raises `UnreadableError`."""
    try:
        status = path.stat()
    except OSError as error:
        raise UnreadableError(f"{error.strerror}. Check the path or link.") from error
    # The change time catches a file that was replaced with its size and date kept.
    key = ("facts", str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if stored := cache.get(key):
        facts = Facts(**json.loads(stored))
        if all(cache.has(view.key(facts)) for view in views):
            return facts
    decoded = decode(path)
    pixels = decoded.pixels
    picture = hashlib.sha256(repr(pixels.shape).encode())
    picture.update(pixels.data)
    facts = Facts(
        digest=digest_of(path),
        picture=picture.hexdigest()[:32],
        format=decoded.format,
        width=pixels.shape[1],
        height=pixels.shape[0],
        colour=pixels.ndim == 3,
        patient=decoded.patient,
    )
    for view in views:
        cache.arrays(view.key(facts), partial(view.compute, pixels))
    cache.put(key, json.dumps(asdict(facts)).encode())
    return facts


def load(image: Image, cache: Cache, view: View) -> Arrays:
    """A view of an examined image, decoded again only if the cache has lost it."""

    def compute() -> Arrays:
        try:
            if digest_of(image.path) == image.facts.digest:
                return view.compute(decode(image.path).pixels)
        except (OSError, UnreadableError):
            pass
        raise OncofedError(
            f"{image.path} changed or went away during the run. Put it back, and run again."
        )

    return cache.arrays(view.key(image.facts), compute)

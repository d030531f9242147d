"""Guesses from a few images what kind they all are."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.progress import hushed
from oncofed.data.checks.masks import set_aside_by_name
from oncofed.data.decoding.decode import decode
from oncofed.data.decoding.decoded import FEATURE_FILE, BagError, UnreadableError
from oncofed.data.images.breast import BLACK, crop_to_breast
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import View, load
from oncofed.data.images.prepare import prepare
from oncofed.data.records import BagInfo, Image
from oncofed.data.settings import Preparation, SourceSettings
from oncofed.data.sources.detect import read_source
from oncofed.data.sources.sites import entries_with_sites

ImageKind = Literal["mammograms", "tiles", "slides", "features", "images"]
_SAMPLE = 25
# Each threshold lies between the medians of public sets.
_PURPLE = 0.45  # blue's excess over green, as a share of red's: 1.0 to 1.7 in H&E, 0.15 in skin
_TAPER = 0.65  # the outer fifth's height over the inner fifth's: 0.3 to 0.4 in films, 1 in a disc


@dataclass(frozen=True)
class Glance:
    """What a few of the files show, with no regard for their labels."""

    kind: ImageKind = "images"
    n_files: int | None = None
    size: tuple[int, int] | None = None  # the median width and height of single images


def glance_at(
    paths: Sequence[Path], settings: SourceSettings, test_only: Collection[str] = ()
) -> Glance:
    """Opens a few files of the DATA, but none that is set apart for the test.

    The survey that follows reports any problem. test_only: sites that only test.
    """
    sources = []
    for path in paths:
        with suppress(OncofedError), hushed():
            sources.append(read_source(path, settings.with_event_as_label()))
            set_aside_by_name(sources[-1], settings)
    listed = [(n, entry) for n, entry, site in entries_with_sites(sources) if site not in test_only]
    untested = [(n, entry) for n, entry in listed if entry.split != "test"]
    files = [path for _, path in sorted((n, entry.path) for n, entry in untested or listed)]
    kinds, sizes = list[ImageKind](), []
    for file in files[:: -(-len(files) // _SAMPLE) or 1]:
        try:
            pixels = decode(file).pixels
        except BagError as error:
            kinds.append("features" if str(error) == FEATURE_FILE else "slides")
        except UnreadableError:
            continue
        else:
            kinds.append(_kind_of(prepare(pixels, Preparation())))
            sizes.append(pixels.shape[1::-1])
    width, height = map(int, np.median(sizes, axis=0)) if sizes else (0, 0)
    return Glance(_majority_of(kinds), len(files), (width, height) if sizes else None)


def kind_of_images(images: Sequence[Image], cache: Cache, view: View) -> ImageKind:
    """Returns the kind of most of a sample. view: a view of prepared pixels, already cached."""
    if isinstance(info := images[0].info, BagInfo):
        return "features" if info.kind else "slides"
    sample = images[:: -(-len(images) // _SAMPLE)]
    return _majority_of([_kind_of(load(image, cache, view)["pixels"]) for image in sample])


def _majority_of(kinds: list[ImageKind]) -> ImageKind:
    return next((kind for kind in kinds if 2 * kinds.count(kind) > len(kinds)), "images")


def _kind_of(pixels: np.ndarray) -> ImageKind:
    if pixels.ndim == 3:
        red, green, blue = pixels.mean(axis=(0, 1))
        if red - green > BLACK:
            return "tiles" if blue - green > _PURPLE * (red - green) else "images"
    heights = (crop_to_breast(pixels) > BLACK).sum(axis=0)
    fifth = max(1, len(heights) // 5)
    return "mammograms" if heights[-fifth:].sum() < _TAPER * heights[:fifth].sum() else "images"

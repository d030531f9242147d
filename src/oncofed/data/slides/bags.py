"""Examines slides and feature files once, and serves the tiles of each bag (one slide's tiles)."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from statistics import median_low

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.grouping import gather
from oncofed.base.progress import in_parallel
from oncofed.base.wording import counted, some_of, with_details
from oncofed.data.decoding.decoded import UnreadableError, stamp_of
from oncofed.data.images.cache import Arrays, Cache, Key
from oncofed.data.records import BagInfo, Image, ImageInfo
from oncofed.data.settings import SlideSettings
from oncofed.data.slides import feature_files, reading
from oncofed.data.slides.feature_files import FeatureFile
from oncofed.data.slides.kinds import BagKind
from oncofed.data.slides.tissue import Tissue, tissue_of
from oncofed.data.sources.listing import FEATURE_SUFFIXES

_SMALL_BAG, _MOST_KEPT = 2**15, 2048  # values in a bag, and such bags: 270 MB at most
_MOST_MOMENTS = 10_000  # bags: 250 MB with 1,536 features
_MOST_READERS = 4  # each may hold a few hundred megabytes
_FAR_LARGER = 30  # times the median slide's features, as a root mean square
# Raise this when a file would be described otherwise. Its cached embedding stays valid.
_READER_VERSION = 2


def examine_bags(
    paths: Sequence[Path],
    settings: SlideSettings,
    cache: Cache,
    threads: int,
    warn: Callable[[str], None] = log.warning,
) -> list[BagInfo | UnreadableError]:
    """Examines each file, and warns of resolutions that are nominal or contradict the flag."""

    def attempt(path: Path) -> BagInfo | UnreadableError:
        try:
            return examine_bag(path, settings, cache)
        except UnreadableError as error:
            return UnreadableError(str(error))  # without the traceback, which holds pixels

    infos = list(in_parallel("Reading slides", attempt, paths, min(threads, _MOST_READERS)))
    caveats = {p: i.caveat for p, i in zip(paths, infos, strict=True) if isinstance(i, BagInfo)}
    for caveat, slides in gather(caveats, caveats.__getitem__).items():
        if caveat:
            names = some_of([slide.name for slide in slides], 3)
            warn(with_details(caveat.format(counted(len(slides), "slide")), names))
    return infos


def check_magnitudes(bags: Iterable[Image]) -> None:
    """Refuses features that are far larger or smaller than the rest, which they would swamp."""
    magnitudes = {b.path: b.info.magnitude for b in bags if isinstance(b.info, BagInfo)}
    median = median_low([size for size in magnitudes.values() if size] or [1])
    outliers = [
        f"{path} ({size / median:,.0f} times)"
        if size > median
        else f"{path} (1/{median / size:,.0f})"
        for path, size in magnitudes.items()
        if size and not 1 / _FAR_LARGER < size / median < _FAR_LARGER
    ]
    if outliers:
        raise OncofedError(
            with_details(
                f"The features of {counted(len(outliers), 'slide')} are far larger or smaller than "
                "most slides', and would distort the model. Extract them again, as the others "
                "were, or take them out of DATA.",
                some_of(outliers, 10),
            )
        )


def examine_bag(path: Path, settings: SlideSettings, cache: Cache) -> BagInfo:
    """Describes a slide or a feature file, through the cache. Raises `UnreadableError`."""
    key = "bag", _READER_VERSION, *_stamp(path, settings)
    if stored := cache.get(key):
        fields = json.loads(stored)
        kind = BagKind(**stored_kind) if (stored_kind := fields.pop("kind")) else None
        return BagInfo(**fields, features=path if kind else None, kind=kind)
    if path.suffix.lower() in FEATURE_SUFFIXES:
        info = feature_files.examine(path)
    else:
        tiles = len(tissue_in(path, settings, cache).checked().places)
        with reading.opened(path, settings) as slide:
            digest, size = slide.digest(), (slide.width, slide.height)
            image_fields = digest, digest, slide.format, *size, True, None
            info = BagInfo(*image_fields, tiles=tiles, caveat=slide.caveat)
    fields = asdict(info) | {"kind": info.kind and info.kind.model_dump(mode="json")}
    del fields["features"]
    cache.put(key, json.dumps(fields).encode())
    return info


def is_repeated_dicom_level(path: Path, info: ImageInfo, seen: set[object]) -> bool:
    """Says whether the file is another level of a DICOM slide in `seen`, and adds it there.

    A DICOM slide has a file for each level, any of which opens the whole.
    """
    key = path.parent, info.picture
    was_seen = info.format == "DICOM" and key in seen
    seen.add(key)
    return was_seen


def tissue_in(path: Path, settings: SlideSettings, cache: Cache) -> Tissue:
    """Finds a slide's tissue, through the cache. Raises `UnreadableError`."""

    def compute() -> Arrays:
        with reading.opened(path, settings) as slide:
            return vars(tissue_of(slide))

    return Tissue(**cache.arrays(("tissue", *_stamp(path, settings)), compute))


def _stamp(path: Path, settings: SlideSettings) -> Key:
    return *stamp_of(path), settings.tile_microns, settings.microns_per_pixel


@contextmanager
def _opened(info: BagInfo) -> Iterator[FeatureFile]:
    assert info.features and info.kind
    try:
        with feature_files.opened(info.features) as file:
            if (len(file), file.width) != (info.tiles, info.kind.width):
                raise UnreadableError
            yield file
    except UnreadableError:
        raise OncofedError(
            f"The features in {info.features} changed or went away during the run. Put them back, "
            "and run again."
        ) from None


def chunks_of(info: ImageInfo) -> Iterator[np.ndarray]:
    """Yields all the features of an examined bag, in chunks of shape (tiles, features)."""
    assert isinstance(info, BagInfo) and info.kind
    if info.tiles * info.kind.width <= _SMALL_BAG:
        yield _small_bag(info)
    else:
        with _opened(info) as file:
            yield from file.chunks()


def sample_of(info: ImageInfo, most: int, random: np.random.Generator) -> np.ndarray:
    """Returns (tiles, features): all of a bag's tiles, or `most` of them at random."""
    assert isinstance(info, BagInfo)
    if info.tiles <= most:
        return np.concatenate(list(chunks_of(info)))
    with _opened(info) as file:
        return file.rows(np.sort(random.choice(len(file), most, replace=False)))


@lru_cache(_MOST_MOMENTS)
def moments_of(info: ImageInfo) -> np.ndarray:
    """Returns (2, features): the mean of a bag's tiles, and of their squares.

    They are kept, so that the heads of all folds and outcomes need only one pass over the tiles.
    """
    assert isinstance(info, BagInfo)
    sums = ([(c.astype(float) ** power).sum(axis=0) for power in (1, 2)] for c in chunks_of(info))
    return np.sum(list(sums), axis=0) / info.tiles


@lru_cache(_MOST_KEPT)
def _small_bag(info: BagInfo) -> np.ndarray:
    """Reads a small bag and keeps it in memory, since opening it costs more than using it."""
    with _opened(info) as file:
        return file.rows(slice(None))

"""Tells masks, segmentations and overlays from the scans that they lie among."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from oncofed.base.grouping import gather
from oncofed.base.wording import counted, some_of, with_details
from oncofed.data.copies.matching import share_a_texture
from oncofed.data.decoding.flaws import is_graphic
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import SKETCH, View, load
from oncofed.data.records import Image, Source
from oncofed.data.settings import SourceSettings
from oncofed.data.sources import mask_names as marks
from oncofed.data.sources.labels import is_class_name

_GRAPHIC = View("graphic", lambda pixels: {"is_graphic": np.array([is_graphic(pixels)])})
_MOST_PARTNERS = 4  # scans of the same name that a file is compared with


def set_aside_by_name(source: Source, settings: SourceSettings) -> None:
    """Leaves out files that are clearly named as masks and have no class, as in a folder masks/."""
    classes = {entry.class_name for entry in source.entries}
    mask_classes = {
        name
        for name in classes
        if marks.has_mark(name, surely=True) and not is_class_name(name, settings)
    }
    if mask_classes == classes:
        return
    masks = {e.path for e in source.entries if e.class_name in mask_classes and e.row is None}
    masks |= {p for p in source.files_without_row if marks.is_marked(p, source.folder, surely=True)}
    source.not_scans += sorted(masks)
    source.entries = [entry for entry in source.entries if entry.path not in masks]
    source.files_without_row = [path for path in source.files_without_row if path not in masks]


def only_scans(images: Sequence[Image], source: Source, cache: Cache) -> list[Image]:
    """Drops one DATA's masks and overlays. No readable image is dropped for its name alone."""
    if all(image.info.flaw in ("drawn", "blank") for image in images):
        return list(images)

    def is_sure(image: Image) -> bool:
        return marks.is_marked(image.path, source.folder, surely=True)

    def place_of(image: Image) -> tuple[str, ...]:
        return _bare_folders(image.path.parent.parts[len(source.folder.parts) :])

    marked = {image.path for image in images if marks.is_marked(image.path, source.folder)}
    unmarked = [image for image in images if image.path not in marked]
    by_name = gather(unmarked, lambda image: marks.bare_name(image.path.stem))
    by_place = gather(unmarked, lambda i: (place_of(i), marks.bare_name(i.path.stem)))

    def is_companion(image: Image) -> bool:
        place, stem = place_of(image), image.path.stem
        if image.path not in marked:
            has_a_scan = (place, marks.scan_name_without_suffix(stem)) in by_place
            return has_a_scan and _is_graphic(image, cache)
        scans = [
            scan
            for name in marks.names_of_its_scan(stem)
            for scan in (by_place.get((place, name)) or by_name.get(name, []))[:_MOST_PARTNERS]
        ]
        if (scans or is_sure(image) or image.info.flaw == "blank") and _is_graphic(image, cache):
            return True
        return any(
            share_a_texture(load(image, cache, SKETCH), load(scan, cache, SKETCH)) for scan in scans
        )

    left_out = {i.path for i in images if i.info.flaw == "drawn" or is_companion(i)}
    source.not_scans += sorted(left_out)
    kept = [image for image in images if image.path not in left_out]
    if unmarked and (doubtful := [i.path.name for i in kept if i.path in marked and is_sure(i)]):
        source.warnings.append(
            with_details(
                f"{counted(len(doubtful), 'file')} named like masks or overlays will be used, "
                "since they look like scans of their own. Move any that are not out of DATA.",
                some_of(doubtful, 3),
            )
        )
    return kept


@lru_cache(maxsize=1024)
def _bare_folders(names: tuple[str, ...]) -> tuple[str, ...]:
    """Drops role words from folder names, so that benign/images and benign/masks compare equal."""
    return tuple(filter(None, map(marks.bare_name, names)))


def _is_graphic(image: Image, cache: Cache) -> bool:
    return bool(load(image, cache, _GRAPHIC)["is_graphic"].all())

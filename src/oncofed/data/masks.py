"""Tells masks, segmentations and overlays from the scans that they lie among."""

import re
from collections.abc import Sequence
from pathlib import Path

from oncofed.data.records import Image, Source

_WORDS = (
    "mask|msk|seg|segment(?:ation|ed)|overla(?:y|id)|ground ?truth|gt|anno(?:tation|tated)?"
    "|outlined?|contour|label(?:map)?|heatmap"
)
_MARK = re.compile(rf"(?:^| )(?:{_WORDS})s?(?: |$)")
_FOLDER = re.compile(rf"(?:.* )?(?:{_WORDS})s?")


def set_companions_aside(source: Source) -> None:
    """Leaves out each file that is named as the mask or overlay of a scan which is there too."""
    marked = {e.path for e in source.entries if _is_marked(e.path, source)}
    if not marked and not source.files_without_row:
        return
    scans = {_words(entry.path.stem) for entry in source.entries if entry.path not in marked}

    def is_companion(path: Path) -> bool:
        # Either side of the mark may be the scan's name, as in "12_mask_1" and "mask_12".
        name = _words(path.stem)
        rests = {name, *_MARK.split(name), _MARK.sub(" ", name).strip()}
        return _is_marked(path, source) and not scans.isdisjoint(rests)

    companions = set(filter(is_companion, [*marked, *source.files_without_row]))
    source.not_scans += sorted(companions)
    source.entries = [entry for entry in source.entries if entry.path not in companions]
    source.files_without_row = [p for p in source.files_without_row if p not in companions]


def without_drawn(images: Sequence[Image], source: Source) -> list[Image]:
    """Leaves out one DATA's masks by their pixels, unless it holds nothing else."""
    if all(image.info.flaw in ("drawn", "blank") for image in images):
        return list(images)

    def is_mask(image: Image) -> bool:
        is_empty_mask = image.info.flaw == "blank" and _is_marked(image.path, source)
        return is_empty_mask or image.info.flaw == "drawn"

    source.not_scans += [image.path for image in images if is_mask(image)]
    return [image for image in images if not is_mask(image)]


def _is_marked(path: Path, source: Source) -> bool:
    folders = path.parent.parts[len(source.folder.parts) :]
    return bool(_MARK.search(_words(path.stem))) or any(
        _FOLDER.fullmatch(_words(f)) for f in folders
    )


def _words(name: str) -> str:
    """The name's words and numbers, in lower case, with a space between each two."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", spaced)).lower()

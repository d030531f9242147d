"""Tells from a file's name and folders whether it may be a mask or an overlay, and of what."""

import re
from pathlib import Path

_SURE = "mask|msk|segmentation|overla(?:y|id)|heatmap|superpixel|labelmap"
# A scan, too, may be called "annotated" or "label_0".
_POSSIBLE = "seg|segmented|ground truth|groundtruth|gt|anno(?:tation|tated)?|outlined?|contour"
_ANY = f"{_SURE}|{_POSSIBLE}|label|marked"
_ROLES = "image|img|scan|original|raw"  # what a scan is called beside its mask


def is_marked(path: Path, root: Path, *, surely: bool = False) -> bool:
    """Says whether the file's name, or a folder's below the root, has a word such as "mask"."""
    names = (*path.parent.parts[len(root.parts) :], path.stem)
    return any(has_mark(name, surely=surely) for name in names)


def has_mark(name: str, *, surely: bool) -> bool:
    return len(_split(name, _SURE if surely else _ANY)) > 1


def bare_name(name: str) -> str:
    """Returns the words of a name, without those that tell a scan from its mask."""
    return " ".join(filter(None, _split(name, f"{_ANY}|{_ROLES}")))


def names_of_its_scan(name: str) -> set[str]:
    """Returns the bare names that a mask's scan may have, such as "12" for "12_mask_1"."""
    sides = map(bare_name, _split(name, _ANY))
    return {bare_name(name), *filter(None, sides)}


def scan_name_without_suffix(name: str) -> str | None:
    """Returns the name of the scan that a file may accompany, such as "12" for "12_tumor"."""
    stem = re.fullmatch(r"(.*\d) [^\W\d]+( \d+)?", bare_name(name))
    return stem[1] if stem else None


def _split(name: str, marks: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = " ".join(re.findall(r"[^\W\d_]+|\d+", spaced)).lower()
    return [side.strip() for side in re.split(rf"\b(?:{marks})s?\b", words)]

"""Reads public data sets whose labels are in their folders' or files' names."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from oncofed.data.records import SPLIT_NAMES, Entry, Source
from oncofed.data.sources.labels import plain
from oncofed.data.sources.listing import Listing
from oncofed.data.sources.patients import BREAKHIS_NAME, in_published_name

_LC25000 = {"colon_aca": 1, "colon_n": 0, "lung_aca": 1, "lung_scc": 1, "lung_n": 0}
_OVARIAN = {"Clear_Cell": 1, "Endometri": 1, "Mucinous": 1, "Serous": 1, "Non_Cancerous": 0}
_MENDELEY = {"Benign Masses": 0, "Malignant Masses": 1}
_MENDELEY_COMBINED = "inbreast+mias+ddsm dataset"


def lc25000(listing: Listing) -> Source | None:
    """Recognises LC25000's lung and colon tiles (Borkowski et al., 2019)."""
    return _by_parent(listing, "LC25000", _LC25000)


def ovarian(listing: Listing) -> Source | None:
    """Recognises Kasture's Ovarian Cancer & Subtypes."""
    source = _by_parent(listing, "Ovarian Cancer & Subtypes", _OVARIAN)
    # Serous and mucinous tumours can be benign: only this set's own folders vouch for them.
    classes = {entry.class_name for entry in source.entries} if source else set()
    return source if "Non_Cancerous" in classes and len(classes) > 1 else None


def mendeley(listing: Listing) -> Source | None:
    """Recognises Huang and Lin's augmented masses, whose combined folder repeats the other two."""
    combined = [p for p in listing.images if _MENDELEY_COMBINED in map(plain, listing.parts(p))]
    used = replace(listing, images=combined or listing.images)
    source = _by_parent(used, "Mendeley mammography masses", _MENDELEY)
    if source is None:
        return None
    source.entries = [replace(entry, patient=_original(entry.path)) for entry in source.entries]
    if repeats := len(listing.images) - len(used.images):
        source.notes.append(f"The combined folder is used; the {repeats:,} others repeat it.")
    source.notes.append(
        "These names do not give INbreast's patients, so its images are grouped by film."
    )
    return source


def breakhis(listing: Listing) -> Source | None:
    """Recognises BreakHis's breast histology images (Spanhol et al., 2016)."""

    def class_of(path: Path) -> str | None:
        match = BREAKHIS_NAME.match(path.name)
        return match and {"B": "benign", "M": "malignant"}[match[1].upper()]

    return _classified(listing, "BreakHis", class_of)


def _original(path: Path) -> str:
    return in_published_name(path.name) or re.sub(r" ?\(\d+\)$", "", path.stem)


def _by_parent(listing: Listing, layout: str, meanings: dict[str, int]) -> Source | None:
    names = {plain(name): name for name in meanings}
    source = _classified(listing, layout, lambda path: names.get(plain(path.parent.name)))
    return source and replace(source, meanings=meanings)


def _classified(
    listing: Listing, layout: str, class_of: Callable[[Path], str | None]
) -> Source | None:
    """Lists the data set, or returns None if a folder holds images that are no part of it."""
    source = Source(listing.root, layout)
    for path in listing.images:
        folders = listing.parts(path)[:-1]
        if name := class_of(path):
            splits = (SPLIT_NAMES.get(plain(folder)) for folder in folders)
            source.entries.append(Entry(path, name, split=next(filter(None, splits), None)))
        elif folders:
            return None
        else:
            source.files_without_row.append(path)
    return source if source.entries else None

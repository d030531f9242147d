"""Walks a folder, and tells images from tables and clutter."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from oncofed.base.errors import OncofedError

SLIDE_SUFFIXES = frozenset({".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vsi", ".bif", ".isyntax"})
DICOM_SUFFIXES = frozenset({".dcm", ".dicom", ".dic", ".ima"})
# Kinds that cannot be decoded are here too, so that they are refused rather than passed over.
IMAGE_SUFFIXES = (
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".jp2"}
    | {".pgm", ".ppm", ".pnm", ".heic", ".avif", ".ljpeg", ".nii", ".j2k", ".czi"}
    | SLIDE_SUFFIXES
    | DICOM_SUFFIXES
)
TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xls", ".xlsx"})
RUN_MARK, PREVIEW_MARK = ".oncofed.json", ".oncofed-preview"
_CLUTTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "dicomdir", "@eadir"})
_IMAGE_STARTS = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*")


@dataclass
class Listing:
    """Everything under a folder, in a fixed order."""

    root: Path
    images: list[Path] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)

    def parts(self, path: Path) -> tuple[str, ...]:
        """The path below the root."""
        return path.parts[len(self.root.parts) :]


def list_folder(root: Path) -> Listing:
    listing = Listing(root)
    for path in _walk(root, frozenset()):
        if path.suffix.lower() in TABLE_SUFFIXES:
            listing.tables.append(path)
        elif path.suffix.lower() in IMAGE_SUFFIXES or _starts_like_an_image(path):
            listing.images.append(path)
        else:
            listing.others.append(path)
    return listing


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link back up
        return
    try:
        with os.scandir(folder) as scan:
            children = sorted(scan, key=lambda child: child.name)
    except OSError as error:
        raise OncofedError(
            f"Cannot list {folder}: {error.strerror}. Give access to it, or move it out."
        ) from error
    if above and any(child.name in (RUN_MARK, PREVIEW_MARK) for child in children):
        return  # our own output, kept inside the data: its pictures are not patients
    for child in children:
        if child.name.startswith((".", "~$")) or child.name.lower() in _CLUTTER:
            continue
        if child.is_dir():
            yield from _walk(folder / child.name, above | {real})
        elif child.is_file() or child.is_symlink():
            yield folder / child.name


def starts_like_dicom(start: bytes) -> bool:
    """True for the marker after the preamble, or for a bare data set's first tag."""
    return start[128:132] == b"DICM" or (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0")


def _starts_like_an_image(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(132)
    except OSError:
        return True  # decoding will name the trouble
    is_emptied = not start and not path.suffix  # as a failed copy of a DICOM export leaves it
    return is_emptied or starts_like_dicom(start) or start.startswith(_IMAGE_STARTS)

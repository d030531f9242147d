"""Walks a folder, and tells images from tables and clutter."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.data.sources.pipelines import by_products, holds_tiles

SLIDE_SUFFIXES = frozenset({".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vsi", ".bif", ".isyntax"})
SLIDE_SUFFIXES |= {".czi", ".vmu", ".svslide"}
DICOM_SUFFIXES = frozenset({".dcm", ".dicom", ".dic", ".ima"})
# Formats that cannot be decoded are here too, so that they are refused rather than passed over.
IMAGE_SUFFIXES = (
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".jp2"}
    | {".pgm", ".ppm", ".pnm", ".heic", ".avif", ".ljpeg", ".nii", ".j2k", ".heif", ".hif"}
    | {".qptiff", ".btf", ".tf2", ".tf8"}
    | SLIDE_SUFFIXES
    | DICOM_SUFFIXES
)
FEATURE_SUFFIXES = frozenset({".h5", ".hdf5", ".npy", ".pt"})
TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xls", ".xlsx"})
RUN_MARK, PREVIEW_MARK = ".oncofed.json", ".oncofed-preview"
_CLUTTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "dicomdir", "@eadir"})
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_IMAGE_STARTS = (b"\x89PNG", b"\xff\xd8\xff", *TIFF_STARTS)
MOST_DEPTH = 100  # folders


@dataclass
class Listing:
    """Everything under a folder, in a fixed order."""

    root: Path
    images: list[Path] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    repeats: list[Path] = field(default_factory=list)  # links to folders that are listed already
    by_products: list[Path] = field(default_factory=list)  # such as thumbnails beside features

    def parts(self, path: Path) -> tuple[str, ...]:
        """Returns the parts of the path below the root."""
        return path.parts[len(self.root.parts) :]


def list_folder(root: Path) -> Listing:
    listing = Listing(root)
    for path in sorted(_walk(listing), key=lambda path: path.parts):
        if path.suffix.lower() in TABLE_SUFFIXES:
            listing.tables.append(path)
        elif _is_image(path):
            listing.images.append(path)
        else:
            listing.others.append(path)
    listing.images, listing.by_products = _examples(listing.images, listing.others)
    taken = {*listing.images, *listing.by_products}
    listing.others = [path for path in listing.others if path not in taken]
    return listing


def _examples(pictures: list[Path], others: list[Path]) -> tuple[list[Path], list[Path]]:
    """Returns the files that are images or slides' features, and those features' by-products."""
    arrays = list(filter(holds_features, others))
    passed_over = by_products(pictures, arrays)
    kept = [path for path in pictures if path not in passed_over]
    features = [path for path in arrays if path not in passed_over]
    names = {strip_extensions(path.name) for path in features}
    # Beside images, such a file is more likely a model or their labels. A stray figure is no image.
    if not kept or (
        len(kept) < len(features)
        and not any(strip_extensions(path.name) in names for path in kept)
        and holds_tiles(features[0])
    ):
        return sorted(kept + features, key=lambda path: path.parts), sorted(passed_over)
    return kept, sorted(passed_over)


def strip_extensions(name: str) -> str:
    """Strips such extensions as .svs, .ome.tif and .svs.h5 from a name. Any other dots stay."""
    while names_an_image(name) or Path(name).suffix.lower() == ".ome":
        name = Path(name).stem
    return name


def names_an_image(cell: str) -> bool:
    return Path(cell).suffix.lower() in IMAGE_SUFFIXES | FEATURE_SUFFIXES


def images_directly_in(folder: Path) -> list[Path]:
    files = [folder / child.name for child in _children(folder) if os.path.isfile(child)]  # noqa: PTH113
    files = [path for path in files if not _is_clutter(path.name)]
    return _examples(list(filter(_is_image, files)), files)[0]


def holds_features(path: Path) -> bool:
    return path.suffix.lower() in FEATURE_SUFFIXES


def _walk(listing: Listing) -> Iterator[Path]:
    """Yields every file once. Links to folders come last, so that a folder keeps its own name."""
    folders, links, seen = [listing.root], deque[Path](), set[Path]()
    while folders or links:
        folder = folders.pop() if folders else links.popleft()
        if len(listing.parts(folder)) > MOST_DEPTH:
            raise OncofedError(
                f"{listing.root} has folders more than {MOST_DEPTH} deep, which is past the limit. "
                f"Look into {listing.parts(folder)[0]}, and move the images up."
            )
        if (real := folder.resolve()) in seen:
            if real not in folder.parent.resolve().joinpath("_").parents:  # not a link back up
                listing.repeats.append(folder)
            continue
        seen.add(real)
        children = _children(folder)
        if folder != listing.root and any(c.name in (RUN_MARK, PREVIEW_MARK) for c in children):
            continue  # our own output, kept inside the data: its pictures are not patients
        for child in children:
            if _is_clutter(child.name):
                continue
            if os.path.isdir(child):  # noqa: PTH112  (false, and no error, for a loop of links)
                (links if child.is_symlink() else folders).append(folder / child.name)
            elif child.is_symlink() or child.is_file():
                yield folder / child.name


def _children(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scan:
            return sorted(scan, key=lambda child: child.name)
    except OSError as error:
        raise OncofedError(
            f"Cannot list {folder}: {error.strerror}. Give access to it, or move it out."
        ) from error


def _is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def _is_image(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in IMAGE_SUFFIXES or (
        suffix not in TABLE_SUFFIXES and _starts_like_an_image(path)
    )


def starts_like_dicom(start: bytes) -> bool:
    """Says whether the bytes have DICOM's marker after the preamble, or start with a bare tag."""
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

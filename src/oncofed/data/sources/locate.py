"""Finds the file that a table's cell means, however its path was written."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

from oncofed.base.files import absolute
from oncofed.base.grouping import gather
from oncofed.data.sources.listing import (
    Listing,
    holds_features,
    list_folder,
    names_an_image,
    strip_extensions,
)


class Locator:
    """Finds files beside a table. It lists the folder only if some cell is not a valid path."""

    def __init__(self, folder: Path, listing: Listing | None = None) -> None:
        self._folder = folder
        self._listing = listing

    @property
    def listing(self) -> Listing:
        if self._listing is None:
            self._listing = list_folder(self._folder)
        return self._listing

    def find_all(self, cells: list[str]) -> list[list[Path]]:
        """Returns every file that fits each cell, which is one file if all is well."""
        hits = {cell: self._find(cell) for cell in cells}
        namesakes = {cell: self._namesakes(cell) for cell, files in hits.items() if not files}
        claims = Counter(file for files in (*hits.values(), *namesakes.values()) for file in files)
        # A file that another row names is not this row's, however alike their names.
        return [hits[cell] or [f for f in namesakes[cell] if claims[f] == 1] for cell in cells]

    def features_beside(self, images: Collection[Path]) -> list[Path]:
        """Returns the feature files named like these images, if the folder has been listed."""
        names = {strip_extensions(path.name) for path in images if not holds_features(path)}
        others = self._listing.others if self._listing else []
        return [p for p in filter(holds_features, others) if strip_extensions(p.name) in names]

    def images_under(self, cell: str) -> int:
        """Counts the images that lie in a folder of that name, or whose names start with it."""
        return self._by_folder_or_start[_folded(cell.replace("\\", "/").rstrip("/").split("/")[-1])]

    @cached_property
    def _by_folder_or_start(self) -> Counter[str]:
        counts = Counter[str]()
        for path in self.listing.images:
            starts = (path.stem[: gap.start()] for gap in re.finditer(r"[_ -]", path.stem))
            counts.update(
                {_folded(name) for name in (*self.listing.parts(path)[:-1], *starts) if name}
            )
        return counts

    def _find(self, cell: str) -> list[Path]:
        if not cell or "\0" in cell:
            return []
        written = cell.replace("\\", "/")
        for text in (cell, written):
            # Unlike Path.is_file, this is false rather than an error for an overlong name.
            if os.path.isfile(path := absolute(self._folder / text)):  # noqa: PTH113
                return [path]
        folders, same_name = self._look_up(written)
        return [path for path in same_name if self._ends_alike(path, folders)]

    def _namesakes(self, cell: str) -> list[Path]:
        """Finds files by name alone, for a path whose folders are on another machine."""
        written = cell.replace("\\", "/")
        if not (re.match(r"/|[A-Za-z]:/", written) or _names_a_picture(written)):
            return []
        folders, same_name = self._look_up(written)
        if not re.match(r"/|[A-Za-z]:/", written):  # features seldom lie where their slides did
            same_name = list(filter(holds_features, same_name))
        return [] if folders and folders[-1] in self._folder_names else same_name

    def _look_up(self, written: str) -> tuple[list[str], list[Path]]:
        """Returns the path's folders, and the files that have its name."""
        parts = [_folded(part) for part in written.split("/") if part not in ("", ".", "..")]
        *folders, name = parts or [""]
        for index in (self._by_name, self._features_by_name):
            if files := index.get(name) or index.get(_as_number(name)):
                return folders, files
        if files := self._by_products_by_name.get(name):
            return folders, files
        # The cell may name a slide, of which only the features are here.
        slide = strip_extensions(name) if _names_a_picture(name) else ""
        return folders, self._features_by_name.get(slide, [])

    def _ends_alike(self, path: Path, folders: list[str]) -> bool:
        actual = [_folded(part) for part in self.listing.parts(path)[:-1]] or [
            _folded(self._folder.name)
        ]
        shared = min(len(actual), len(folders))
        return not shared or actual[-shared:] == folders[-shared:]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        return _index(self.listing.images)

    @cached_property
    def _features_by_name(self) -> dict[str, list[Path]]:
        """All feature files by name, including those that lie among images and go unlisted."""
        return _index(filter(holds_features, (*self.listing.images, *self.listing.others)))

    @cached_property
    def _by_products_by_name(self) -> dict[str, list[Path]]:
        """By-products by full name, since only a cell with the extension can mean one."""
        return gather(self.listing.by_products, lambda path: _folded(path.name))

    @cached_property
    def _folder_names(self) -> set[str]:
        return {_folded(path.parent.name) for path in self.listing.images}


def _index(paths: Iterable[Path]) -> dict[str, list[Path]]:
    index = defaultdict(list)
    for path in paths:
        stem = path.stem if names_an_image(path.name) else path.name
        names = {path.name, stem, strip_extensions(stem)}
        for name in {*map(_folded, names), _as_number(stem)}:
            index[name].append(path)
    return index


def _names_a_picture(cell: str) -> bool:
    return names_an_image(cell) and not holds_features(Path(cell))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _as_number(name: str) -> str:
    """Returns a key that 0042 shares with a spreadsheet's 42. A slash keeps it from real names."""
    number = re.fullmatch(r"0*(\d+)(?:\.0)?", name)
    return f"/{number[1]}" if number else _folded(name)

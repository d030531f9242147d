"""The folder that the console was opened on. It lists, serves and writes nothing outside it."""

import os
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path, PurePath

from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute
from oncofed.data.sources.listing import PREVIEW_MARK, RUN_MARK, TABLE_SUFFIXES, names_an_image
from oncofed.runs.catalogue import FEDERATION_MARK, SITE_MARK

_OF_OUR_OWN = (RUN_MARK, PREVIEW_MARK, FEDERATION_MARK, SITE_MARK)
_GLANCE = 300  # entries of each folder, and folders in all, in which to look for an image


class NotHereError(OncofedError):
    """An address names something that the console's folder does not hold."""


@dataclass(frozen=True)
class Workspace:
    root: Path

    def inside(self, relative: str) -> Path:
        """Returns a path within the folder. A link that the user put there counts as within it."""
        path = PurePath(relative)
        if path.anchor or "\0" in relative or any(part.startswith(".") for part in path.parts):
            raise NotHereError(
                f'"{relative}" is hidden, or lies outside {self.root}. Give a name within that '
                "folder."
            )
        return self.root / path

    def typed(self, text: str) -> Path:
        """Returns the path of data that the user typed, which may lie anywhere."""
        return absolute(self.root / os.path.expanduser(text))  # noqa: PTH111  (which never raises)

    def existing(self, text: str) -> Path:
        if not os.path.lexists(path := self.typed(text)):
            raise OncofedError(f"{path} does not exist. Check the path.")
        return path

    def shown(self, path: Path | str) -> str:
        """Returns a path as a command in the folder would name it."""
        path = Path(path)
        return path.relative_to(self.root).as_posix() if self.holds(path) else str(path)

    def holds(self, path: Path | str) -> bool:
        return Path(path).is_relative_to(self.root)

    def free_name(self, name: str) -> str:
        names = (name if number == 1 else f"{name}-{number}" for number in count(1))
        return next(name for name in names if not os.path.lexists(self.root / name))

    def data_in(self, folder: Path) -> list[Path]:
        """Lists the folder's tables, and those of its subfolders that seem to hold images."""
        entries = _entries(folder, most=None)
        tables = [path for path in entries if path.suffix.lower() in TABLE_SUFFIXES - {".txt"}]
        folders = [path for path in entries if not names_an_image(path.name) and path.is_dir()]
        is_short = len(folders) <= _GLANCE
        return sorted(filter(holds_images, folders) if is_short else folders) + sorted(tables)


def holds_images(folder: Path) -> bool:
    """Glances into a folder, for any image or file of features that is not a run's own."""
    folders = [folder]
    for _ in range(_GLANCE):
        if not folders:
            return False
        if any(os.path.lexists(folders[-1] / name) for name in _OF_OUR_OWN):
            folders.pop()
            continue
        entries = _entries(folders.pop(), most=_GLANCE)
        if any(names_an_image(path.name) or path.name == "DICOMDIR" for path in entries):
            return True
        folders[:0] = [path for path in entries if os.path.isdir(path)]  # noqa: PTH112
    return True  # it is too large to tell


def _entries(folder: Path, most: int | None) -> list[Path]:
    try:
        with os.scandir(folder) as scan:
            return [folder / e.name for e in islice(scan, most) if not e.name.startswith(".")]
    except OSError:
        return []

"""Keeps each DataFrame that Python gave as data, so that its run can resume."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute
from oncofed.data.tables.frames import is_a_frame, write_frame
from oncofed.runs.folder import GIVEN_TABLES, STUDY


@contextmanager
def as_paths(
    data: object,
    folder: Path,
    settings: Mapping[str, Any],
    *,
    dry_run: bool = False,
) -> Iterator[list[Path]]:
    """Yields the absolute paths of `data`, with each DataFrame written as a table in `folder`.

    A table may hold patients' names, so a call that begins no run leaves none behind.
    """
    home = folder / GIVEN_TABLES
    earlier, is_kept = _copies_in(home), False
    try:
        yield list(_paths_of(data, home, settings.get("path_column")))
        is_kept = not dry_run
    finally:
        if not is_kept and (written := _copies_in(home) - earlier):
            study = (folder / STUDY).read_text("utf-8") if (folder / STUDY).is_file() else ""
            for copy in written:
                if copy.name not in study:
                    shutil.rmtree(copy)
            with suppress(OSError):  # unless it holds others
                home.rmdir()


def _copies_in(home: Path) -> set[Path]:
    try:
        return set(home.iterdir())
    except OSError:  # there are none; or `out` is unusable, which its command explains
        return set()


def _paths_of(data: object, home: Path, path_column: str | None) -> Iterator[Path]:
    if data is None:
        return
    is_one = isinstance(data, str | Mapping) or is_a_frame(data)
    items = list(data) if isinstance(data, Iterable) and not is_one else [data]
    for number, item in enumerate(items, start=1):
        if isinstance(item, str | os.PathLike):
            yield absolute(item)
        elif is_a_frame(item):
            name = f"table-{number}" if len(items) > 1 else "table"
            yield write_frame(item, home, name, path_column)
        else:
            raise OncofedError(
                f"`data` holds a value of the type {type(item).__name__}. Give the path of a "
                "folder or a table, a DataFrame of pandas or Polars, or a list of those."
            )

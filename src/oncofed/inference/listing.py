"""Lists the unlabelled files in a folder or a table."""

from collections.abc import Iterator
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.data.records import Cells, Entry
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.listing import TABLE_SUFFIXES, list_folder
from oncofed.data.sources.locate import Locator
from oncofed.data.tables.clinical import ClinicalTable
from oncofed.data.tables.columns import read_paths


def entries_in(path: Path, settings: SourceSettings) -> list[tuple[Entry, Cells]]:
    """Lists each file with its row's cells, and those of its patient in any --clinical table."""
    listed = list(_listed(path, settings))
    if settings.clinical:
        listed, warnings = ClinicalTable(settings).with_cells(path, listed)
        for warning in warnings:
            log.warning(f"{path}: {warning}")
    return listed


def _listed(path: Path, settings: SourceSettings) -> Iterator[tuple[Entry, Cells]]:
    if path.is_dir():
        if not (images := list_folder(path).images):
            raise OncofedError(f"There are no images in {path}. Check the path.")
        yield from ((Entry(image, ""), {}) for image in images)
    elif not path.exists():
        raise OncofedError(f"{path} does not exist. Check the path.")
    elif path.suffix.lower() in TABLE_SUFFIXES:
        rows = read_paths(path, settings)
        matches = Locator(path.parent).find_all([name for _, name, *_ in rows])
        for (number, name, patient, cells), files in zip(rows, matches, strict=True):
            if len(files) > 1:
                raise OncofedError(
                    f'{path}, row {number}: "{name}" fits several files. Give its whole path.'
                )
            image = files[0] if files else path.parent / (name or f"row {number}")
            yield Entry(image, "", patient), cells
    else:
        yield Entry(path, ""), {}

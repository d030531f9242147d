"""Lists the unlabelled files in a folder or a table."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.progress import announce
from oncofed.base.wording import some_of
from oncofed.data.records import Cells, Entry
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.folder_tables import likely_tables
from oncofed.data.sources.listing import TABLE_SUFFIXES, Listing, list_folder
from oncofed.data.sources.locate import Locator
from oncofed.data.tables.clinical import ClinicalTable
from oncofed.data.tables.columns import NoHeaderError, read_paths

_OF_OUR_OUTPUTS = ("predicted", "risk_group")  # columns, whose names may start with an outcome's


def entries_in(
    path: Path, settings: SourceSettings, *, reads_folders_table: bool = False
) -> list[tuple[Entry, Cells]]:
    """Lists each file with its row's cells, and those of its patient in any --clinical table.

    reads_folders_table: a folder's files take their cells from a table that lies in it.
    """
    if not path.is_dir():
        listed = list(_of_file(path, settings))
    elif (listing := list_folder(path)).images:
        rows = _rows_in_folder(listing, settings) if reads_folders_table else {}
        listed = [rows.get(image, (Entry(image, ""), {})) for image in listing.images]
    else:
        raise OncofedError(f"There are no images in {path}. Check the path.")
    if settings.clinical:
        listed, warnings = ClinicalTable(settings).with_cells(path, listed)
        for warning in warnings:
            log.warning(f"{path}: {warning}")
    return listed


def _rows_in_folder(listing: Listing, settings: SourceSettings) -> dict[Path, tuple[Entry, Cells]]:
    """Returns each file's row in the one table of the folder that names any of them."""
    folder, files, tables = listing.root, set(listing.images), {}
    for table in likely_tables(listing):
        if str(table) == settings.clinical or table.suffix.lower() == ".txt":
            continue
        try:
            rows = {row[0].path: row for row in _of_file(table, settings) if row[0].path in files}
        except NoHeaderError:  # it names no files
            continue
        except OncofedError as error:
            log.warning(f"The folder's table is not read. {error}")
            continue
        columns = [name for _, cells in islice(rows.values(), 1) for name in cells]
        if columns and not any(name.endswith(_OF_OUR_OUTPUTS) for name in columns):
            tables[table] = rows
    if len(tables) > 1:
        log.warning(
            f"{folder} holds several tables of its files ({some_of([t.name for t in tables])}), so "
            "none is read. For its patients and sites, give one of them in the folder's place."
        )
    if len(tables) != 1:
        return {}
    ((table, rows),) = tables.items()
    announce(f"Reading patients, sites and other columns from {table}.")
    if settings.patient_pattern:  # which the user gave, and so comes first
        return {file: (Entry(file, ""), cells) for file, (_, cells) in rows.items()}
    return rows


def _of_file(path: Path, settings: SourceSettings) -> Iterator[tuple[Entry, Cells]]:
    """Lists a table's rows, or any other file by itself."""
    if not path.exists():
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

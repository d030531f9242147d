"""Reads a text table or a spreadsheet as rows of text, below whichever row is its header."""

import csv
import io
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from oncofed.base.errors import OncofedError
from oncofed.base.files import read_text, undefused

MOST_ROWS = 1_000_000
MOST_BYTES = 200 * 2**20
MOST_CELLS = 20_000_000
_ROWS_ABOVE_HEADER = 50
_SEPARATORS = ",;\t| "

Row = tuple[int, list[str]]  # its number as an editor shows it, and its cells


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    rows: list[Row]  # none empty, and each at least as long as the header

    def column(self, name: str) -> int:
        return [heading(cell) for cell in self.header].index(heading(name))


def heading(cell: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", cell).casefold())


def read_sheet(path: Path, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """The table under the first header that any separator, or any one sheet, yields."""
    found: dict[str, Sheet] = {}
    for sheet, rows in readings(path):
        if sheet in found:
            continue
        header = next((c for _, c in islice(rows, _ROWS_ABOVE_HEADER) if is_header(c)), None)
        if header:
            found[sheet] = Sheet(header, _body(rows, header))
    if len(found) > 1:
        raise OncofedError(
            f"{path} has a label table on several sheets ({', '.join(found)}). "
            "Save the one that you mean as a file of its own."
        )
    return next(iter(found.values()), None)


def read_columns(path: Path, *names: str) -> list[tuple[int, list[str]]] | None:
    """Those columns of each row, or None if the table lacks any of them."""
    sheet = read_sheet(path, lambda cells: set(map(heading, names)) <= set(map(heading, cells)))
    if sheet is None:
        return None
    columns = [sheet.column(name) for name in names]
    return [(number, [cells[column] for column in columns]) for number, cells in sheet.rows]


def readings(path: Path) -> Iterator[tuple[str, Iterator[Row]]]:
    """Each way to read the file as rows, with its sheet's name. Content decides, not suffix."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise OncofedError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if start in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
        yield from _sheets(path)
        return
    text = read_text(path, MOST_BYTES)
    if text.count("\n") > MOST_ROWS + _ROWS_ABOVE_HEADER:
        raise _too_large(path)
    for separator in _SEPARATORS:
        yield "", _tidy(_split(path, text, separator))


def _split(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text).readlines()
    parse = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader, number = parse(lines), 1
    try:
        for cells in reader:
            if reader.line_num > number and len(cells) > 1:
                # A stray quotation mark swallows the rows below it. Strictness tells.
                list(parse(lines[number - 1 : reader.line_num], strict=True))
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise OncofedError(
            f"{path}, row {number}: not a table ({error}). Look for an unclosed quotation mark."
        ) from error


def _sheets(path: Path) -> Iterator[tuple[str, Iterator[Row]]]:
    try:
        _check_workbook_size(path)
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        for name in workbook.sheet_names:
            rows = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            yield name, _tidy(enumerate(rows, start=1))
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise OncofedError(
            f"{path} cannot be opened as a spreadsheet ({error}). "
            "Save it again, without a password, as .xlsx or .csv."
        ) from error


def _check_workbook_size(path: Path) -> None:
    """A sheet is read as a full rectangle, so one far cell in a tiny file can take all memory."""
    if path.stat().st_size > MOST_BYTES:
        raise _too_large(path)
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise _too_large(path)
        for name in archive.namelist():
            if "worksheets/" not in name:
                continue
            rows, letters = 0, b"A"
            for cell in re.finditer(
                rb'c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>', archive.read(name)
            ):
                rows = max(rows, int(cell[2]))
                letters = max(letters, cell[1], key=lambda column: (len(column), column))
            columns = sum((letter - 64) * 26**i for i, letter in enumerate(reversed(letters)))
            if rows > MOST_ROWS or rows * columns > MOST_CELLS:
                raise _too_large(path)


def _too_large(path: Path) -> OncofedError:
    return OncofedError(
        f"{path} is past the limit of {MOST_ROWS:,} rows, {MOST_CELLS:,} cells or "
        f"{MOST_BYTES // 2**20} MB. Keep only the rows and columns that are needed."
    )


def _tidy(rows: Iterable[tuple[int, Iterable[object]]]) -> Iterator[Row]:
    for number, values in rows:
        cells = [_text(value) for value in values]
        if any(cells):
            yield number, cells


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = str(value).strip().strip("\ufeff\u200b")
    if text.startswith('="') and text.endswith('"'):  # how exports guard leading zeros
        return text[2:-1]
    return undefused(text)


def _body(rows: Iterable[Row], header: list[str]) -> list[Row]:
    return [
        (number, cells + [""] * (len(header) - len(cells)))
        for number, cells in rows
        if cells != header  # joined tables repeat it
    ]

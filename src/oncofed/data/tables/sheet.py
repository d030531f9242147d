"""Reads a text table or a spreadsheet as rows of text, below whichever row is its header."""

import csv
import io
import json
import re
import subprocess
import sys
import tempfile
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import psutil

from oncofed.base.errors import OncofedError
from oncofed.base.files import read_text, unescape_formula
from oncofed.data.records import TableRow
from oncofed.data.tables.values import is_blank
from oncofed.data.tables.workbook import DAMAGED

MOST_ROWS = 1_000_000
MOST_BYTES = 200 * 2**20
MOST_CELLS = 20_000_000
MOST_COLUMNS = 16_384  # as in Excel
_MOST_MEMORY = 2**30 + 2**29  # bytes, for reading a workbook
_ROWS_ABOVE_HEADER = 50
_SEPARATORS = ",;\t| "
_TOTAL = re.compile(
    r"((grand |sub ?)?totals?|sum|count|mean|average)( ?[:(=].*| \d.*| (of )?[a-z]+s:?)?", re.I
)
_FIGURE = re.compile(r"(n ?= ?)?[-+]?\d[\d.,\s]*(%| [a-z]+)?", re.I)

Row = tuple[int, list[str]]  # its number as an editor shows it, and its cells


@dataclass(frozen=True)
class Sheet:
    """A table's header and rows, as text."""

    path: Path
    header: list[str]
    rows: list[Row]  # none empty, and each at least as long as the header
    totals: list[int] = field(default_factory=list)  # the numbers of rows dropped as totals

    def row(self, number: int, cells: list[str]) -> TableRow:
        """Returns the cells by heading, with every spelling of a missing value made empty."""
        texts = ("" if is_blank(cell) else cell for cell in cells)
        return TableRow(dict(zip(self.header, texts, strict=False)), f"{self.path}, row {number}")

    def column(self, name: str) -> int:
        return [column_key(cell) for cell in self.header].index(column_key(name))


def column_key(cell: str) -> str:
    """Returns a column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", cell).casefold())


def read_sheet(path: Path, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """Reads the table under the first header that any separator, or any one sheet, yields."""
    tables: dict[str, Sheet] = {}
    for sheet, rows in readings(path):
        if sheet in tables:
            continue
        header = next((c for _, c in islice(rows, _ROWS_ABOVE_HEADER) if is_header(c)), None)
        if header:
            body = _body(path, rows, header)
            totals = _totals(body)
            tables[sheet] = Sheet(path, header, [r for r in body if r[0] not in totals], totals)
    if len(tables) > 1:
        raise OncofedError(
            f"{path} has a label table on several sheets ({', '.join(tables)}). "
            "Save the one that you mean as a file of its own."
        )
    return next(iter(tables.values()), None)


def read_columns(path: Path, *names: str) -> list[tuple[int, list[str], TableRow]] | None:
    """Returns each row's number, named cells and all cells, or None if a column is missing."""
    sheet = read_sheet(
        path, lambda cells: set(map(column_key, names)) <= set(map(column_key, cells))
    )
    if sheet is None:
        return None
    columns = [sheet.column(name) for name in names]
    return [
        (number, [cells[column] for column in columns], sheet.row(number, cells))
        for number, cells in sheet.rows
    ]


def readings(path: Path) -> Iterator[tuple[str, Iterator[Row]]]:
    """Yields each way to read the file as rows, with its sheet's name. The suffix is ignored."""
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
    lines = io.StringIO(text).readlines()
    del text
    for separator in _SEPARATORS:
        yield "", _tidy(_split(path, lines, separator))


def _split(path: Path, lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    if separator != " " and any(line.count(separator) > MOST_COLUMNS for line in lines):
        raise _too_large(path)
    parse = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader, number = parse(lines), 1
    try:
        for cells in reader:
            if reader.line_num > number and len(cells) > 1:
                # A stray quotation mark swallows the rows below it. Strict parsing detects it.
                list(parse(lines[number - 1 : reader.line_num], strict=True))
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        if any("\0" in line for line in lines):
            raise OncofedError(
                f"{path} is not a table: it holds no text. Give a CSV, TSV, xls or xlsx file."
            ) from error
        raise OncofedError(
            f"{path}, row {number}: not a table ({error}). Look for an unclosed quotation mark."
        ) from error


def _sheets(path: Path) -> Iterator[tuple[str, Iterator[Row]]]:
    """Reads the workbook in a subprocess, which is killed if it takes too much memory."""
    if path.stat().st_size > MOST_BYTES:
        raise _too_large(path)
    command = [sys.executable, "-P", "-m", "oncofed.data.tables.workbook", str(path)]
    command += map(str, (MOST_ROWS + _ROWS_ABOVE_HEADER, MOST_CELLS, MOST_BYTES))
    with tempfile.TemporaryFile() as output:
        with psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL) as reader:
            while reader.poll() is None:
                with suppress(psutil.Error):
                    if reader.memory_info().rss > _MOST_MEMORY:
                        reader.kill()
                time.sleep(0.01)
        output.seek(0)
        if reader.returncode not in (0, DAMAGED):  # it may have been killed, or have aborted
            raise _too_large(path)
        if reader.returncode == DAMAGED:
            raise OncofedError(
                f"{path} cannot be opened as a spreadsheet. "
                "Save it again, without a password, as .xlsx or .csv."
            )
        sheets = json.load(output)
    for name, rows in sheets.items():
        yield name, _tidy(enumerate(rows, start=1))


def _too_large(path: Path) -> OncofedError:
    return OncofedError(
        f"{path} is past the limit of {MOST_ROWS:,} rows, {MOST_COLUMNS:,} columns, "
        f"{MOST_CELLS:,} cells or {MOST_BYTES // 2**20} MB of text. "
        "Keep only the rows and columns that are needed."
    )


def _tidy(rows: Iterable[Row]) -> Iterator[Row]:
    for number, values in rows:
        cells = [_text(value) for value in values]
        while cells and not cells[-1]:  # spreadsheets save every column that was ever touched
            cells.pop()
        if cells:
            yield number, cells


def _text(cell: str) -> str:
    text = cell.strip().strip("\ufeff\u200b\0")
    if text.startswith('="') and text.endswith('"'):  # how exports guard leading zeros
        return text[2:-1]
    return unescape_formula(text)


def _totals(rows: list[Row]) -> list[int]:
    """Returns the numbers of the last rows that have a word such as "Total", and only figures."""
    totals: dict[int, tuple[int, str]] = {}
    for number, cells in reversed(rows):
        first, *others = filter(None, cells)
        if _TOTAL.fullmatch(first) and all(_FIGURE.fullmatch(c) or is_blank(c) for c in others):
            totals[number] = cells.index(first), first
        elif others:  # and so not a footnote
            break
    return sorted(
        number
        for number, (column, word) in totals.items()
        # "Total" may be a value like any other, as of a resection.
        if not any(cells[column : column + 1] == [word] for n, cells in rows if n not in totals)
    )


def _body(path: Path, rows: Iterable[Row], header: list[str]) -> list[Row]:
    body, padding = [], 0
    for number, cells in rows:
        if cells != header:  # joined tables repeat it
            if (padding := padding + max(0, len(header) - len(cells))) > MOST_CELLS:
                raise _too_large(path)
            body.append((number, cells + [""] * (len(header) - len(cells))))
    return body

"""Reads how long each patient was followed, and refuses what is no length of time."""

import re
from collections.abc import Collection

from oncofed.base.errors import OncofedError
from oncofed.base.wording import did_you_mean, some_of
from oncofed.data.columns.cells import cell_origin, column_of, refuse_ambiguous_numbers
from oncofed.data.records import Problem, Source
from oncofed.data.settings import LONGEST_TIME
from oncofed.data.tables.values import has_an_unclear_comma, number_in, with_commas_settled

_DATE = re.compile(r"\d{1,4}[-/.]\w{1,9}[-/.]\d{1,4}|(19|20)\d{6}$|.*[a-z]{3}.*\b(19|20)\d\d\b")
# Every time of a column lies in such a range only if they are years, or a spreadsheet's dates.
FIRST_SERIAL_DATE = 20_000
_CALENDAR_RANGES = (1950, 2100), (FIRST_SERIAL_DATE, 70_000)
_FEWEST_TO_JUDGE = 5  # rows
_FROM_THE_START = "Give the time from the start of follow-up, such as the days since diagnosis."


def time_in(cell: str) -> float | None:
    """Returns the length of time that a cell holds, if it holds one."""
    number = number_in(cell)
    return number if number is not None and 0 <= number < LONGEST_TIME else None


def read_times(source: Source, column: str) -> None:
    """Fills in the source's times. A row without one has no outcome, or else is unusable."""
    rows = [source.cells_of(entry.path) for entry in source.entries]
    if set(found := column_of(rows, column)) == {None}:
        headings = list(dict.fromkeys(name for row in rows for name in row if name))
        raise OncofedError(
            f'{source.path} has no column "{column}" (--time-column). It has '
            f"{some_of(headings, 20) or 'no table'}.{did_you_mean(column, headings)}"
        )
    cells = with_commas_settled([cell or "" for cell in found])
    refuse_ambiguous_numbers(column, cells, ((row, source.path) for row in rows))
    if are_dates([cell for cell in cells if cell]):
        raise OncofedError(
            f'{source.path}: {column} (--time-column) holds dates, such as "{max(cells):.40}". '
            + _FROM_THE_START
        )
    for entry, row, cell in zip(source.entries, rows, cells, strict=True):
        if not cell:
            source.without_outcome.append(entry.path)
        elif (time := time_in(cell)) is not None:
            source.times[entry.path] = time
        else:
            cause = f'its {column}, "{cell:.40}", {_why_no_time(cell)}'
            source.unusable_rows.append(Problem(cell_origin(row, column, entry.path), cause))
    if source.entries and not any(cells):
        raise OncofedError(f"{source.path}: {column} (--time-column) is blank in every row.")
    source.entries = [entry for entry in source.entries if entry.path in source.times]


def are_dates(cells: Collection[str]) -> bool:
    """Says whether a column holds dates. cells: those that are not blank."""
    if 2 * sum(bool(_DATE.match(cell.lower())) for cell in cells) > len(cells):
        return True
    numbers = [number for number in map(number_in, cells) if number is not None]
    return len(numbers) >= _FEWEST_TO_JUDGE and any(
        low <= min(numbers) and max(numbers) <= high for low, high in _CALENDAR_RANGES
    )


def _why_no_time(cell: str) -> str:
    if has_an_unclear_comma(cell):
        return "may have thousands or decimals. Write it without the comma."
    if (number := number_in(cell)) is not None and number < 0:
        return "is negative. Correct it, or leave it blank if it is unknown."
    if _DATE.match(cell.lower()):
        return f"is a date. {_FROM_THE_START}"
    return f"is no number below {LONGEST_TIME:,.0f}. Correct it, or leave it blank."

"""Reads one column of the images' tables, for subgroups, units and covariates."""

import re
from collections.abc import Iterable, Sequence

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.base.wording import counted, did_you_mean, some_of
from oncofed.data.columns.breasts import BREAST, SIDE_COLUMNS, VIEW_COLUMNS, breasts_in, films_of
from oncofed.data.records import Cells, Image, origin_of
from oncofed.data.tables.sheet import column_key
from oncofed.data.tables.values import (
    DOUBTFUL,
    doubtful_numbers,
    in_years,
    is_blank,
    number_in,
    with_commas_settled,
)

MOST_VALUES = 50
BOUNDS = ".."  # between a covariate's lowest and highest value, as in age:20..90
FEW_NUMBERS = 10  # distinct numbers, such as a grade's or a few scanners'
_CODES_FOR_BLANKS = (-9999, -999, -99, -9, -1, 999, 9999)
_WITHOUT_A_TABLE = {"class": "class_name", "site": "site", "patient": "patient_id"}


def requests_in(specs: Iterable[str], flag: str) -> list[tuple[str, list[str]]]:
    """Parses each column's name and any values listed after it, as in density:A,B or age:50."""

    def parsed(request: str) -> tuple[str, list[str]]:
        column, _, rest = request.rpartition(":")
        values = list(filter(None, map(str.strip, rest.split(","))))
        is_one_value = len(values) == 1 and number_in(values[0]) is None and BOUNDS not in rest
        is_listed = column and values and not is_one_value
        if is_listed and len(values) > MOST_VALUES:
            raise too_many_values(flag, column, len(values))
        return (column.strip(), values) if is_listed else (request, [])

    requests = list(map(parsed, specs))
    for alike in gather(requests, lambda request: column_key(request[0])).values():
        if len(alike) > 1:
            raise OncofedError(f"{flag} {alike[0][0]} is given twice. Give it once.")
    return requests


def columns_in(specs: Iterable[str]) -> list[str]:
    """Returns the columns that these covariates or subgroups name."""
    return [requests_in([request], "The column")[0][0] for request in specs]


def latest_requests(specs: Sequence[str]) -> list[str]:
    """Keeps only the last request for each column."""
    return list(dict(zip(map(column_key, columns_in(specs)), specs, strict=True)).values())


def cells_in(
    images: Sequence[Image], column: str, flag: str, *, required: bool = True
) -> tuple[list[str], list[str]]:
    """Returns each image's cell, empty if missing, and a warning if some DATA lacks the column."""
    cells = column_of([image.cells for image in images], column)
    if (lacking := cells.count(None)) == len(cells):
        if field := _WITHOUT_A_TABLE.get(column_key(column)):
            return [getattr(image, field) for image in images], []
        if any(derived := _of_mammograms(images, column_key(column))):
            return derived, []
        if required and column_key(column) == BREAST:
            raise OncofedError(
                f"{flag} {column} needs each film's patient and side, and no film has both. Give a "
                "table with the columns patient and laterality, or leave it out."
            )
        if required:
            headings = dict.fromkeys(name for image in images for name in image.cells if name)
            known = list(headings | dict.fromkeys(("class", "site")))
            raise OncofedError(
                f'No DATA has a column "{column}" ({flag}). Choose from {some_of(known, 15)}, or '
                f"give a label table that has it.{did_you_mean(column, known)}"
            )
    warning = (
        f'Some DATA has no column "{column}" ({flag}), so '
        f"{counted(lacking, 'image')} count as blank."
    )
    return [cell or "" for cell in cells], [warning] if lacking else []


def _of_mammograms(images: Sequence[Image], column: str) -> list[str]:
    if column == BREAST:
        return breasts_in(films_of(images))
    if column in SIDE_COLUMNS + VIEW_COLUMNS:
        return [film.side if column in SIDE_COLUMNS else film.view for film in films_of(images)]
    return []


def column_of(rows: Sequence[Cells], column: str) -> list[str | None]:
    """Returns each row's cell: empty if missing, and None if the row has no such column."""
    headings = dict.fromkeys(name for row in rows for name in row)
    fitting = [name for name in headings if column_key(name) == column_key(column) != ""]
    cells = (next((row[name] for name in fitting if name in row), None) for row in rows)
    return [cell and ("" if is_blank(cell) else cell) for cell in cells]


def cell_origin(cells: Cells, column: str, otherwise: object) -> str:
    """Returns the file and the row of a cell, for a message."""
    names = (name for name in cells if column_key(name) == column_key(column))
    return origin_of(cells, next(names, "")) or str(otherwise)


def refuse_ambiguous_numbers(
    column: str, cells: Sequence[str], origins: Iterable[tuple[Cells, object]]
) -> None:
    """Refuses a number that can be read in two ways. origins: each cell's row and file."""
    if doubtful := doubtful_numbers(cells):
        cell, (row, file) = next(
            pair for pair in zip(cells, origins, strict=True) if pair[0] in doubtful
        )
        raise OncofedError(f'{cell_origin(row, column, file)}: its {column}, "{cell}", {DOUBTFUL}')


def as_numbers(column: str, cells: Sequence[str]) -> list[str]:
    """Rewrites the cells that are numbers only in this column, such as the age 045Y."""
    is_in_years = is_an_age(column)
    return with_commas_settled([in_years(cell, is_an_age=is_in_years) for cell in cells])


def refuse_codes_for_blanks(column: str, cells: Sequence[str], images: Sequence[Image]) -> None:
    """Refuses a number such as -999 that lies far from all the others."""
    numbers = [number_in(cell) for cell in cells]
    usual = {n for n in numbers if n is not None and n not in _CODES_FOR_BLANKS}
    low, high = min(usual, default=0), max(usual, default=0)
    for number, image in zip(numbers, images, strict=True):
        if number is None or number not in _CODES_FOR_BLANKS or len(usual) < 2:
            continue
        is_far = not low - 3 * (high - low) <= number <= high + 3 * (high - low)
        # Beside 0, a -1 may be a value, as of a copy number or a day.
        if is_far or (number < 0 <= low and (number < -1 or low > 0 or is_an_age(column))):
            raise OncofedError(
                f"{cell_origin(image.cells, column, image.path)}: its {column} is {number:g}, "
                f"and the others run from {low:g} to {high:g}. If that stands for unknown, leave "
                "it blank."
            )


def is_an_unknown_age(column: str, cell: str) -> bool:
    """Tells a code such as -999 from an age, without regard to any other cell."""
    return number_in(cell) in _CODES_FOR_BLANKS and is_an_age(column)


def is_an_age(column: str) -> bool:
    return bool(re.search(r"(?i:(\b|_|patient)age(\b|_))|[a-z]Age(?![a-z])|\b[Aa]ge[A-Z]", column))


def is_a_measure(column: str, cells: Iterable[str]) -> bool:
    """Says whether the column is a quantity, so that ">89" is a masked number, not a category."""
    numbers = {number_in(cell) for cell in set(cells)} - {None}
    return len(numbers) > (1 if is_an_age(column) else FEW_NUMBERS) and not is_a_code(column)


def is_a_code(column: str) -> bool:
    """Says whether the column's numbers only name things, as those of machine_id do."""
    return bool(re.search(r"(?i:(\b|_)(id|code|site|class|scanner|machine))$|[a-z]I[dD]$", column))


def too_many_values(flag: str, column: str, values: int) -> OncofedError:
    return OncofedError(
        f"{flag} {column} has {values:,} values, and the limit is {MOST_VALUES}. "
        "Choose another column, or merge its values."
    )

"""Sorts images into subgroups by a column of their table: by its values, or by bands of numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.base.wording import counted, did_you_mean, printable, some_of
from oncofed.data.records import Image
from oncofed.data.sources.labels import NO_VALUE, plain
from oncofed.data.sources.sheet import heading

BLANK = "(blank)"
MOST_VALUES = 50
_MOST_UNBANDED = 10  # distinct numbers, as of a grade or a few scanners
# A comma before just three digits may part thousands or decimals, so that is no number.
_NUMBER = re.compile(r"[-+]?(\d{1,15}([.]\d*|,(?!\d{3}$)\d+)?|[.]\d+)([eE][-+]?\d{1,2})?")


@dataclass(frozen=True)
class Subgroups:
    """One column's subgroups, in the order in which they are shown."""

    column: str
    members: dict[str, list[Image]]
    warnings: list[str]


def subgroups_of(images: Sequence[Image], asked: Sequence[str]) -> list[Subgroups]:
    """asked: columns, each perhaps with the edges of its bands, as in age:50,65."""
    requests = list(map(_parsed, asked))
    for alike in gather(requests, lambda request: heading(request[0])).values():
        if len(alike) > 1:
            raise OncofedError(f"--subgroup {alike[0][0]} is given twice. Give it once.")
    return [_by_column(images, *request) for request in requests]


def _parsed(request: str) -> tuple[str, list[float]]:
    column, _, rest = request.rpartition(":")
    edges = [_number(word.strip()) for word in rest.split(",")]
    if not column or None in edges:
        return request, []
    return column.strip(), sorted({edge for edge in edges if edge is not None})


def _by_column(images: Sequence[Image], column: str, edges: list[float]) -> Subgroups:
    cells, warnings = _cells_in(images, column)
    numbers = {cell: number for cell in set(cells) if (number := _number(cell)) is not None}
    if edges and not numbers:
        raise OncofedError(f"--subgroup {column} holds no numbers to make bands of. Give no edges.")
    if not edges and len(set(numbers.values())) > _MOST_UNBANDED and not _is_a_code(column):
        edges = _quartiles([numbers[cell] for cell in cells if cell in numbers])
    bands, spellings = _names_of_bands(edges), dict[str, str]()

    def place_and_name(cell: str) -> tuple[float, str]:
        """Numbers come first, by their size, and then words."""
        if cell in numbers and edges:
            band = int(np.searchsorted(edges, numbers[cell], side="right"))
            return band, bands[band]
        if cell in numbers:
            return numbers[cell], _written(numbers[cell])
        return np.inf, spellings.setdefault(cell.casefold(), printable(cell))

    named = {cell: place_and_name(cell) for cell in sorted(set(cells)) if cell}
    members: dict[str, list[Image]] = {name: [] for _, name in sorted(named.values())}
    if len(members) > MOST_VALUES:
        raise OncofedError(
            f"--subgroup {column} has {len(members):,} values, and the limit is {MOST_VALUES}. "
            "Choose another column, or merge its values."
        )
    for image, cell in zip(images, cells, strict=True):
        members.setdefault(named[cell][1] if cell else BLANK, []).append(image)
    return Subgroups(column, members, warnings)


def _cells_in(images: Sequence[Image], column: str) -> tuple[list[str], list[str]]:
    """Each image's cell, which is empty if it says nothing; and a warning if some have none."""
    headings = list(dict.fromkeys(name for image in images for name in image.cells))
    fitting = [name for name in headings if heading(name) == heading(column) != ""]
    if not fitting and heading(column) in ("class", "site"):  # which folders give too
        return [i.class_name if heading(column) == "class" else i.site for i in images], []
    if not fitting:
        known = [*filter(None, headings), "class", "site"]
        raise OncofedError(
            f'No DATA has a column "{column}" (--subgroup). Choose from {some_of(known, 15)}, or '
            f"give a label table that has it.{did_you_mean(column, known)}"
        )
    found = [next((i.cells[name] for name in fitting if name in i.cells), None) for i in images]
    warning = (
        f'Some DATA has no column "{column}" (--subgroup), so '
        f"{counted(found.count(None), 'image')} count as blank."
    )
    cells = ["" if cell is None or plain(cell) in NO_VALUE else cell for cell in found]
    return cells, [warning] if None in found else []


def _number(cell: str) -> float | None:
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def _is_a_code(column: str) -> bool:
    """Whether its numbers only name things, as those of machine_id do."""
    return bool(re.search(r"(?i:(\b|_)(id|code|site|class|scanner|machine))$|[a-z]I[dD]$", column))


def _quartiles(numbers: list[float]) -> list[float]:
    """Edges that are values of the data, and leave no band empty."""
    edges = set(np.quantile(numbers, [0.25, 0.5, 0.75], method="higher").tolist()) - {min(numbers)}
    return sorted(edges) or sorted(set(numbers))[1:2]


def _names_of_bands(edges: list[float]) -> list[str]:
    written = list(map(_written, edges))
    between = [f"{low} to under {high}" for low, high in pairwise(written)]
    return [f"under {written[0]}", *between, f"{written[-1]} and over"] if edges else []


def _written(number: float) -> str:
    return f"{number:.15g}"

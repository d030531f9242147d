"""Sorts images into subgroups by a column of their table: by its values, or by bands of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.wording import printable
from oncofed.data.columns.cells import (
    FEW_NUMBERS,
    MOST_VALUES,
    as_numbers,
    cells_in,
    is_a_code,
    is_an_unknown_age,
    refuse_ambiguous_numbers,
    refuse_codes_for_blanks,
    requests_in,
    too_many_values,
)
from oncofed.data.columns.column_checks import warn_of_category_mismatch, warn_of_unit_mismatch
from oncofed.data.records import Image
from oncofed.data.tables.categories import category_indices, first_spellings
from oncofed.data.tables.values import bound_in, number_in, value_of

BLANK, OTHER = "(blank)", "(other)"
_FLAG = "--subgroup"


@dataclass(frozen=True)
class Subgroups:
    """One column's subgroups, in the order in which they are shown."""

    column: str
    members: dict[str, list[Image]]
    warnings: list[str]


def subgroups_of(images: Sequence[Image], specs: Sequence[str]) -> list[Subgroups]:
    """Sorts the images into each column's subgroups.

    specs: columns, each perhaps with its values or its bands' edges, as in age:50,65.
    """
    return [_by_column(images, *request) for request in requests_in(specs, _FLAG)]


def listed_subgroups(request: str) -> tuple[str, list[str]]:
    """Returns the column and its subgroups' names from the request alone, as real sites need."""
    ((column, values),) = requests_in([request], _FLAG)
    if not values:
        raise OncofedError(
            f"{_FLAG} {column}: real sites tell no value of a column. List the values, as in "
            f"{column}:A,B, or the edges of bands, as in {column}:50,65."
        )
    names = _names_of_bands(_edges_in(values)) or {value_of(v): v for v in values}.values()
    return column, [*names, OTHER, BLANK]


def check_listed(specs: Sequence[str]) -> None:
    """Refuses subgroups that real sites cannot be asked for."""
    requests_in(specs, _FLAG)
    for request in specs:
        listed_subgroups(request)


def subgroup_indices(images: Sequence[Image], request: str) -> np.ndarray:
    """Finds each image's index among the `listed_subgroups`, from its own cell alone."""
    ((column, values),) = requests_in([request], _FLAG)
    cells, _ = cells_in(images, column, _FLAG, required=False)
    names, edges = listed_subgroups(request)[1], _edges_in(values)
    places = category_indices(names[:-2], cells)

    def place_of(cell: str) -> int:
        if not cell or is_an_unknown_age(column, cell):
            return len(names) - 1
        band = _band_of(as_numbers(column, [cell])[0], edges)
        return places.get(cell, len(names) - 2) if band is None else band

    return np.array(list(map(place_of, cells)), int)


def _by_column(images: Sequence[Image], column: str, values: list[str]) -> Subgroups:
    (cells, warnings), edges = cells_in(images, column, _FLAG), _edges_in(values)
    refuse_ambiguous_numbers(column, cells, ((image.cells, image.path) for image in images))
    if values and not edges:
        request = f"{column}:{','.join(values)}"
        names, places = listed_subgroups(request)[1], subgroup_indices(images, request)
        listed = {names[p]: list(compress(images, places == p)) for p in np.unique(places)}
        return Subgroups(
            column, listed, warnings + warn_of_category_mismatch(column, cells, images)
        )
    cells = as_numbers(column, cells)
    numbers = {cell: number for cell in set(cells) if (number := number_in(cell)) is not None}
    if edges and all(_band_of(cell, edges) is None for cell in set(cells)):
        raise OncofedError(f"{_FLAG} {column} holds no numbers to make bands of. Give no edges.")
    if not edges and len(set(numbers.values())) > FEW_NUMBERS and not is_a_code(column):
        edges = _quartiles([numbers[cell] for cell in cells if cell in numbers])
    if edges:
        refuse_codes_for_blanks(column, cells, images)
    warnings += (warn_of_unit_mismatch if edges else warn_of_category_mismatch)(
        column, cells, images
    )
    bands, spellings = _names_of_bands(edges), first_spellings(cells)

    def place_and_name(cell: str) -> tuple[float, str]:
        """Returns a sort key and a name. Numbers come first, by their size, and then words."""
        if (band := _band_of(cell, edges)) is not None:
            return band, bands[band]
        if cell in numbers:
            return numbers[cell], _written(numbers[cell])
        return np.inf, printable(cell)

    subgroup_of = {cell: place_and_name(spellings[cell]) for cell in sorted(set(cells)) if cell}
    members: dict[str, list[Image]] = {name: [] for _, name in sorted(subgroup_of.values())}
    if len(members) > MOST_VALUES:
        raise too_many_values(_FLAG, column, len(members))
    for image, cell in zip(images, cells, strict=True):
        members.setdefault(subgroup_of[cell][1] if cell else BLANK, []).append(image)
    return Subgroups(column, members, warnings)


def _band_of(cell: str, edges: list[float]) -> int | None:
    """Returns the band of a number, or of a masked number that can lie in only one."""
    if not edges:
        return None
    if (number := number_in(cell)) is not None:
        return int(np.searchsorted(edges, number, side="right"))
    if not (bound := bound_in(cell)):
        return None
    if bound.is_lower:  # ages are whole years, so ">89" is 90 and over
        step = bound.number.is_integer() and not bound.is_inclusive
        return len(edges) if bound.number + step >= edges[-1] else None
    is_below = bound.number < edges[0] if bound.is_inclusive else bound.number <= edges[0]
    return 0 if is_below else None


def _edges_in(values: list[str]) -> list[float]:
    """Returns the values as edges of bands, if all are numbers."""
    numbers = [number for value in values if (number := number_in(value)) is not None]
    return sorted(set(numbers)) if len(numbers) == len(values) else []


def _quartiles(numbers: list[float]) -> list[float]:
    """Returns quartile edges that are values of the data, and leave no band empty."""
    edges = set(np.quantile(numbers, [0.25, 0.5, 0.75], method="higher").tolist()) - {min(numbers)}
    return sorted(edges) or sorted(set(numbers))[1:2]


def _names_of_bands(edges: list[float]) -> list[str]:
    written = list(map(_written, edges))
    between = [f"{low} to under {high}" for low, high in pairwise(written)]
    return [f"under {written[0]}", *between, f"{written[-1]} and over"] if edges else []


def _written(number: float) -> str:
    return f"{number:.15g}"

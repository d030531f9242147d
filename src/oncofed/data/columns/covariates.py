"""Reads covariates: columns, such as age, that the classifier head takes beside the image."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from oncofed.base.errors import OncofedError
from oncofed.base.settings import Settings
from oncofed.base.wording import counted, some_of, with_details
from oncofed.data.columns.cells import (
    BOUNDS,
    FEW_NUMBERS,
    MOST_VALUES,
    as_numbers,
    cell_origin,
    cells_in,
    is_a_code,
    is_a_measure,
    refuse_ambiguous_numbers,
    refuse_codes_for_blanks,
    requests_in,
    too_many_values,
)
from oncofed.data.columns.column_checks import warn_of_category_mismatch, warn_of_unit_mismatch
from oncofed.data.records import Cells, Image
from oncofed.data.sources.labels import plain
from oncofed.data.tables.categories import category_indices, first_spellings
from oncofed.data.tables.values import bound_in, number_in, value_of

FLAG = "--covariate"
_LARGEST = 1e15  # whose square still fits the model's arithmetic


class Covariate(Settings):
    column: str
    categories: tuple[str, ...] = ()  # none: it is a number
    # A number outside its bounds is taken at the nearer one.
    bounds: tuple[float, float] | None = Field(None, exclude_if=lambda bounds: bounds is None)

    @property
    def width(self) -> int:
        """The number of inputs to the head: the value or one per category, plus one for a blank."""
        return max(len(self.categories), 1) + 1

    def values(
        self, cells: Sequence[str], origins: Sequence[tuple[Cells, object]]
    ) -> tuple[np.ndarray, list[str]]:
        """Returns each cell's number or category index, with NaN for a blank, and any warnings.

        origins: each cell's row and file, for a message.
        """
        refuse_ambiguous_numbers(self.column, cells, origins)
        parsed: Sequence[float | None]
        if self.categories:
            heading = re.compile(rf"^{re.escape(self.column)}\s+", re.IGNORECASE)
            bare = {cell: heading.sub("", cell) for cell in cells}  # "Stage IV", under stage
            places = category_indices(self.categories, [*bare, *bare.values()])
            masked, parsed = {}, [places.get(cell, places.get(bare[cell])) for cell in cells]
        else:
            masked = {cell: bound.number for cell in set(cells) if (bound := bound_in(cell))}
            parsed = [masked.get(cell, number_in(cell)) for cell in as_numbers(self.column, cells)]
        values = np.array(parsed, float)
        odd = [row for row in np.flatnonzero(~(abs(values) < _LARGEST)).tolist() if cells[row]]
        if odd and not self.categories:
            row, file = origins[odd[0]]
            raise OncofedError(
                f"{cell_origin(row, self.column, file)}: its {self.column} is "
                f'"{cells[odd[0]]:.40}", '
                f"and {FLAG} {self.column} takes numbers. Correct it, or leave it blank. For a "
                f"column of words, list them when you train, as in {self.column}:A,B."
            )
        warning = with_details(
            f"The {self.column} of {counted(len(odd), 'image')} counts as blank, since the model "
            "was not trained on it.",
            some_of(sorted({cells[row] for row in odd})),
        )
        note = with_details(
            f"The {self.column} of {counted(sum(cell in masked for cell in cells), 'image')} is "
            "masked, and is taken at its bound.",
            some_of(sorted(masked)),
        )
        values = values.clip(*self.bounds) if self.bounds else values
        return values, [warning] * bool(odd) + [note] * bool(masked)

    @property
    def lists_two_far_numbers(self) -> bool:
        """Whether its categories were surely meant as bounds, as in age:20,90."""
        numbers = [n for n in map(number_in, self.categories) if n is not None]
        return len(self.categories) == len(numbers) == 2 and np.ptp(numbers).item() > FEW_NUMBERS

    @property
    def request(self) -> str:
        """The covariate as a study names it, with its categories or bounds."""
        values = BOUNDS.join(f"{end:.15g}" for end in self.bounds or ()) or ",".join(
            self.categories
        )
        return f"{self.column}:{values}" if values else self.column


def listed_covariates(specs: Sequence[str]) -> tuple[Covariate, ...]:
    """Parses covariates as real sites take them: numeric, unless their categories are listed."""
    return tuple(_listed(column, values) for column, values in requests_in(specs, FLAG))


def _listed(column: str, values: Sequence[str]) -> Covariate:
    if len(values) != 1 or BOUNDS not in values[0]:
        return Covariate(column=column, categories=tuple({value_of(v): v for v in values}.values()))
    low, high = (number_in(end.strip()) for end in values[0].partition(BOUNDS)[::2])
    if low is None or high is None or not -_LARGEST < low < high < _LARGEST:
        raise OncofedError(
            f"{FLAG} {column}:{values[0]} does not give a lower bound and a higher one. Write them "
            f"as in {column}:20..90."
        )
    return Covariate(column=column, bounds=(low, high))


def covariates_of(images: Sequence[Image], specs: Sequence[str]) -> tuple[Covariate, ...]:
    """Parses covariates, and gives a column of words the categories of its training images."""
    covariates = []
    for covariate in listed_covariates(specs):
        column = covariate.column
        cells, _ = cells_in(images, column, FLAG)
        if _is_the_label(cells, images):
            raise OncofedError(f"{FLAG} {column} is the label itself. Leave it out.")
        is_a_number = not is_a_code(column) and _has_numbers(column, as_numbers(column, cells))
        if not (covariate.categories or covariate.bounds or is_a_number):
            known = {c for c, i in zip(cells, images, strict=True) if c and i.split == "train"}
            categories = set(first_spellings(known).values())
            if len(categories) > MOST_VALUES:
                raise too_many_values(FLAG, column, len(categories))
            if not categories:
                raise no_values(column)
            if _are_identifiers(cells, images):
                raise OncofedError(
                    f"{FLAG} {column} names single patients or files. That says nothing of a new "
                    "patient, and the model file would list them. Leave it out."
                )
            covariate = Covariate(column=column, categories=tuple(sorted(categories)))
        covariates.append(covariate)
    return tuple(covariates)


def _has_numbers(column: str, cells: Sequence[str]) -> bool:
    """Says whether a column is numeric.

    A stray word does not turn numbers into categories, though "4a" or "3+" among a few does.
    """
    others = [cell for cell in cells if cell and number_in(cell) is None]
    are_strays = 2 * len(others) < sum(map(bool, cells)) and not any(
        letter.isdecimal() for cell in others for letter in cell
    )
    return not others or are_strays or is_a_measure(column, cells)


def _are_identifiers(cells: Sequence[str], images: Sequence[Image]) -> bool:
    """Says whether each value is its image's patient or file, or many are each one patient's."""
    filled = [(cell, image) for cell, image in zip(cells, images, strict=True) if cell]
    if all(cell == image.patient_id or cell.endswith(image.path.name) for cell, image in filled):
        return True
    values = {cell for cell, _ in filled}
    return FEW_NUMBERS < len(values) == len({(cell, image.group) for cell, image in filled})


def _is_the_label(cells: Sequence[str | None], images: Sequence[Image]) -> bool:
    """Says whether the cells repeat the labels, which a public set's reader may have respelt.

    Such a reader also relabels a few images, so labels that are words need only mostly agree.
    """
    pairs = [(plain(c or ""), plain(i.class_name)) for c, i in zip(cells, images, strict=True)]
    are_words = all(name[:1].isalpha() for _, name in pairs)  # a 0 or a 1 may agree by nature
    agreeing = sum(cell == name or cell.startswith(f"{name} ") for cell, name in pairs)
    return agreeing >= (0.95 if are_words else 1) * len(pairs)


def with_covariates(
    images: Sequence[Image], covariates: Sequence[Covariate], *, required: bool = True
) -> tuple[list[Image], list[str]]:
    """Returns the images with their values, and any warnings.

    required: each column must be in some DATA.
    """
    if not covariates:
        return list(images), []
    columns, warnings, origins = [], [], [(image.cells, image.path) for image in images]
    for covariate in covariates:
        cells, lacking = cells_in(images, covariate.column, FLAG, required=required)
        values, unknown = covariate.values(cells, origins)
        if covariate.categories:
            warnings += warn_of_category_mismatch(covariate.column, cells, images)
        else:
            numbers = as_numbers(covariate.column, cells)
            refuse_codes_for_blanks(covariate.column, numbers, images)
            warnings += warn_of_unit_mismatch(covariate.column, numbers, images)
        columns.append(values)
        warnings += lacking + unknown
    rows = np.column_stack(columns).tolist()
    return [replace(i, covariates=tuple(r)) for i, r in zip(images, rows, strict=True)], warnings


def with_covariates_of_each(
    images: Sequence[Image], covariates: Sequence[Covariate]
) -> tuple[list[Image], list[str]]:
    """Reads each image's values by themselves, and takes an unreadable one as blank.

    Under ε no patient's cell may change how another's is read, or make the site refuse a study.
    """
    read, unreadable = [], 0
    for image in images:
        values = []
        for covariate in covariates:
            cells, _ = cells_in([image], covariate.column, FLAG, required=False)
            try:
                values.append(float(covariate.values(cells, [(image.cells, image.path)])[0][0]))
            except OncofedError:
                values.append(np.nan)
            unreadable += bool(cells[0] and np.isnan(values[-1]))
        read.append(replace(image, covariates=tuple(values)))
    warning = (
        f"Of the columns that the study reads, {counted(unreadable, 'cell')} could not be read as "
        "it asks, and count as blank."
    )
    return read, [warning] * bool(unreadable)


def no_values(column: str) -> OncofedError:
    return OncofedError(
        f"{FLAG} {column} has no value in any site's training images. Check its name, and that "
        "the tables fill it in."
    )

"""Sorts images into units, such as breasts, exams or slides, by columns of their table."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from oncofed.base.grouping import gather
from oncofed.base.wording import counted
from oncofed.data.columns.cells import cells_in
from oncofed.data.records import Image
from oncofed.data.tables.values import value_of


@dataclass(frozen=True)
class Units:
    """Sets of images that are each scored as one, such as breasts, exams or slides."""

    rows: list[list[int]]  # each unit's indices among the images
    names: list[str]
    warnings: list[str]


def units_of(images: Sequence[Image], columns: Sequence[str], *, required: bool = True) -> Units:
    """Groups each patient's images that agree in these columns. required: they must exist."""
    by_column = [cells_in(images, column, "--unit", required=required) for column in columns]
    cells = list(zip(*(texts for texts, _ in by_column), strict=True))

    def key(row: int) -> Hashable:
        image = images[row]
        return (image.source, image.patient, *map(value_of, cells[row])) if all(cells[row]) else row

    def name(row: int) -> str:
        parts = dict.fromkeys(filter(None, (images[row].patient_id, *cells[row])))
        return " ".join(parts) if all(cells[row]) else images[row].path.name

    def straddles_split(rows: list[int]) -> bool:
        """Says whether a unit has several groups that lie in different splits or folds.

        A single group may lie in several folds by site, each of which leaves the rest of it out.
        """
        members = [images[row] for row in rows]
        return len({i.group for i in members}) > 1 and len({(i.split, i.fold) for i in members}) > 1

    units, flags = list(gather(range(len(images)), key).values()), " and ".join(columns)
    warnings = []
    if blank := sum(not all(row) for row in cells):
        warnings.append(f"With no {flags}, {counted(blank, 'image')} count as units of their own.")
    if parted := sum(map(straddles_split, units)):
        warnings.append(
            f"--unit never changes the split, and {counted(parted, 'unit')} by {flags} lie on both "
            "sides of it, which may flatter every score. If the patients are unknown, name a "
            "column that keeps them together with --patient-column."
        )
    return Units(units, [name(rows[0]) for rows in units], warnings)

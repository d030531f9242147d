"""Keeps only the rows that meet the conditions of --where."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.wording import did_you_mean, some_of
from oncofed.data.records import Cells, Source
from oncofed.data.tables.categories import category_of
from oncofed.data.tables.sheet import column_key


@dataclass(frozen=True)
class Condition:
    """A column, and the values of which a row must have one, however it spells that."""

    column: str
    values: tuple[str, ...]

    @classmethod
    def of(cls, text: str) -> "Condition":
        column, _, values = text.partition("=")
        return cls(column.strip(), tuple(filter(None, map(str.strip, values.split(",")))))

    def holds_for(self, cells: Cells) -> bool:
        cell = cell_in(cells, self.column)
        return cell is not None and category_of(cell) in map(category_of, self.values)


def cell_in(cells: Cells, column: str) -> str | None:
    """Returns a row's cell as it is written, or None if the row has no such column."""
    key = column_key(column)
    return next((cell for name, cell in cells.items() if column_key(name) == key), None)


def with_class_and_site(cells: Cells, class_name: str, site: str | None) -> Cells:
    """Lets a row's class and site count as columns, as they do for subgroups."""
    derived = {"class": class_name} | ({"site": site} if site else {})
    return {**cells, **{n: cell for n, cell in derived.items() if cell_in(cells, n) is None}}


def keep_cohort(sources: Sequence[Source], where: Sequence[str]) -> None:
    """Leaves the other rows out of each source, and counts them. It refuses a likely slip."""
    conditions = list(map(Condition.of, where))
    rows = [_rows_of(source) for source in sources] if where else []
    for condition in conditions:
        _check(condition, sources, rows)
    for source, cells in zip(sources, rows, strict=False):
        kept = {path for path in cells if all(c.holds_for(cells[path]) for c in conditions)}
        source.outside_cohort = len(cells) - len(kept)
        source.entries = [entry for entry in source.entries if entry.path in kept]
        source.without_outcome = [path for path in source.without_outcome if path in kept]
        if not source.entries:
            raise OncofedError(
                f"No labelled row of {source.path} has {' and '.join(where)} (--where). Check the "
                "conditions and --label-column, or leave that DATA out."
            )


def _rows_of(source: Source) -> dict[Path, Cells]:
    unlabelled = {path: source.cells_of(path) for path in source.without_outcome}
    return unlabelled | {
        e.path: with_class_and_site(source.cells_of(e.path), e.class_name, e.site)
        for e in source.entries
    }


def _check(
    condition: Condition, sources: Sequence[Source], rows: Sequence[dict[Path, Cells]]
) -> None:
    column, known = condition.column, set[str]()
    for source, of_source in zip(sources, rows, strict=True):
        if (cells := {cell_in(row, column) for row in of_source.values()}) == {None}:
            headings = sorted({name for row in of_source.values() for name in row if name})
            raise OncofedError(
                f'{source.path} has no column "{column}" (--where). Choose from '
                f"{some_of(headings, 20)}.{did_you_mean(column, headings)}"
            )
        known.update(filter(None, cells))
    categories = set(map(category_of, known))
    for value in condition.values:
        if category_of(value) not in categories:
            raise OncofedError(
                f'--where {column}: no row has the value "{value}". The column has '
                f"{some_of(sorted(known), 12) or 'only blanks'}.{did_you_mean(value, known)}"
            )

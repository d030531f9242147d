"""A table, as rows that serve the page, a CSV file and LaTeX alike."""

from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from oncofed.base.files import write_csv
from oncofed.base.wording import printable
from oncofed.metrics.records import Interval

UNDEFINED = "–"


@dataclass(frozen=True)
class Estimate:
    """A table's cell that holds a value with its 95% interval."""

    value: float | None
    interval: Interval
    signed: bool = False

    def number(self, digits: int = 3) -> str:
        return UNDEFINED if self.value is None else self._formatted(self.value, digits)

    def range(self, digits: int = 3) -> str:
        if self.value is None or self.interval is None:
            return ""
        between = " to " if self.signed or self.interval[0] < 0 else "–"
        return between.join(self._formatted(end, digits) for end in self.interval)

    def text(self, digits: int = 3) -> str:
        return self.number(digits) + (f" ({self.range(digits)})" if self.range() else "")

    @property
    def sign(self) -> int:
        """The sign of the whole interval: +1, −1, or 0 if it holds zero or is missing."""
        return (self.interval[0] > 0) - (self.interval[1] < 0) if self.interval else 0

    @property
    def columns(self) -> dict[str, float | None]:
        """The cells in a CSV file, by the suffix that each adds to the column's heading."""
        low, high = self.interval or (None, None)
        return {"": self.value, " low": low, " high": high}

    def _formatted(self, number: float, digits: int) -> str:
        return f"{number:{'+' if self.signed else ''}z.{digits}f}".replace("-", "−")


@dataclass(frozen=True)
class Spread(Estimate):
    """A mean that is shown with its standard deviation over seeds."""

    deviation: float | None = None

    def range(self, digits: int = 3) -> str:
        return "" if self.deviation is None else f"± {self.deviation:.{digits}f}"

    def text(self, digits: int = 3) -> str:
        return f"{self.number(digits)} {self.range(digits)}".strip()

    @property
    def columns(self) -> dict[str, float | None]:
        return super().columns | {" deviation": self.deviation}


@dataclass(frozen=True)
class Share(Estimate):
    """A count that is shown with its share of a total."""

    total: int = 0

    def number(self, digits: int = 3) -> str:
        return f"{self.value:,.0f}"

    def range(self, digits: int = 3) -> str:
        return f"{(self.value or 0) / self.total:.0%}" if self.total else ""

    @property
    def columns(self) -> dict[str, float | None]:
        return {"": self.value}


def shown(cell: Any, digits: int = 3) -> str:
    """Returns a table's cell as text."""
    if isinstance(cell, Estimate):
        return cell.text(digits)
    if isinstance(cell, float):
        if 0 < abs(cell) < 0.001:
            return f"{cell:.2e}"
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:.1f}" if cell >= 10 else f"{cell:.3f}"
    if cell is None:
        return UNDEFINED
    return f"{cell:,}" if isinstance(cell, int) else printable(str(cell))


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Any]]
    caption: str = ""

    @property
    def is_stacked(self) -> bool:
        """True if a row has so many intervals that each goes under its value."""
        return sum(type(cell) in (Estimate, Spread) for cell in self.rows[0]) > 3

    def without(self, *titles: str) -> "Table":
        """Returns the table without the columns that have these titles."""
        kept = [title not in titles for title in self.header]
        header, *rows = (list(compress(row, kept)) for row in (self.header, *self.rows))
        return Table(header, rows, self.caption)

    def write_csv(self, path: Path) -> None:
        def parts(cell: Any) -> dict[str, Any]:
            return cell.columns if isinstance(cell, Estimate) else {"": cell}

        titled = zip(self.header, self.rows[0], strict=True)
        header = [title + part for title, cell in titled for part in parts(cell)]
        rows = [[part for cell in row for part in parts(cell).values()] for row in self.rows]
        write_csv(path, header, rows)


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"

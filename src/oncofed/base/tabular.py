"""A table that turns into a DataFrame, and shows itself in a notebook."""

import html
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from oncofed.base.errors import OncofedError
from oncofed.base.wording import printable

Columns = Mapping[str, Sequence[object]]
_MOST_SHOWN = 20  # rows


class Tabular:
    def to_pandas(self) -> Any:
        """Returns the table as a pandas DataFrame."""
        return self._as_frame("pandas")

    def to_polars(self) -> Any:
        """Returns the table as a Polars DataFrame."""
        return self._as_frame("polars")

    def _columns(self) -> Columns:
        raise NotImplementedError

    def _findings(self) -> tuple[list[str], list[str]]:
        """Returns the sentences and the alarms that a notebook shows above the table."""
        return [], []

    def _as_frame(self, library: Any) -> Any:
        import narwhals.stable.v2 as nw

        if not find_spec(library):
            raise OncofedError(
                f"{library} is not installed. Install it with: pip install {library}"
            )
        columns = {name: _of_one_type(cells) for name, cells in self._columns().items()}
        return nw.from_dict(columns, backend=library).to_native()

    def _repr_html_(self) -> str:
        """Shows no picture, since a notebook keeps what it shows, and notebooks are passed on."""
        columns, (sentences, alarms) = self._columns(), self._findings()
        rows = list(zip(*columns.values(), strict=True))
        parts = [_tagged("p", [*sentences, *(f"Alarm: {alarm}" for alarm in alarms)]), "<table>"]
        parts.append(f"<thead><tr>{_tagged('th', columns)}</tr></thead><tbody>")
        parts += [f"<tr>{_tagged('td', map(_as_text, row))}</tr>" for row in rows[:_MOST_SHOWN]]
        parts.append("</tbody></table>")
        if len(rows) > _MOST_SHOWN:
            parts.append(
                f"<p>These are the first {_MOST_SHOWN} of {len(rows):,} rows. "
                "<code>to_pandas()</code> and <code>to_polars()</code> give them all.</p>"
            )
        return "\n".join(parts)


def _tagged(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{html.escape(printable(text))}</{tag}>" for text in texts)


def _as_text(cell: object) -> str:
    return "" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else str(cell)


def _of_one_type(cells: Sequence[Any]) -> list[Any]:
    """Polars refuses a column of both whole numbers and fractions, or of numbers and text."""
    types = {type(cell) for cell in cells if cell is not None}
    if len(types) < 2:
        return list(cells)
    common = float if all(issubclass(kind, int | float) for kind in types) else str
    return [None if cell is None else common(cell) for cell in cells]

"""Writes a DataFrame of pandas or Polars as a label table, so that one reader serves both."""

from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
from narwhals.exceptions import DuplicateError

from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute, write_csv
from oncofed.base.seeds import derive
from oncofed.data.settings import SourceSettings
from oncofed.data.tables.columns import columns_for
from oncofed.data.tables.sheet import MOST_CELLS, MOST_ROWS
from oncofed.data.tables.values import is_blank


def is_a_frame(value: object) -> bool:
    return nw.dependencies.is_into_dataframe(value) or nw.dependencies.is_polars_lazyframe(value)


def write_frame(
    frame: Any, folder: Path, name: str, path_column: str | None, *, needs_every_row: bool = False
) -> Path:
    """Writes the frame with absolute paths, in a subfolder that only the same cells would get.

    needs_every_row: refuse a row without a path, since results will be joined by position.
    """
    header, rows = _as_text(frame)
    for column in columns_for(header, "path", SourceSettings(path_column=path_column)):
        for position, row in enumerate(rows):
            if needs_every_row and is_blank(row[column]):
                raise OncofedError(
                    f'The DataFrame has no "{header[column]}" at position {position}, counting '
                    "from 0. Fill that in, or drop the row."
                )
            row[column] = "" if is_blank(row[column]) else str(absolute(row[column].strip()))
    path = folder / f"{derive(0, repr([header, rows])):016x}" / f"{name}.csv"
    write_csv(path, header, rows)
    return path


def _as_text(native: Any) -> tuple[list[str], list[list[str]]]:
    # An index with a name may be the patients, without which a split would leak.
    if nw.dependencies.is_pandas_dataframe(native) and any(native.index.names):
        levels = [name for name in native.index.names if name and name not in native.columns]
        native = native.reset_index(levels) if levels else native
    try:
        frame = nw.from_native(native)
    except DuplicateError as error:
        raise OncofedError("The DataFrame has two columns of one name. Rename one.") from error
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    if len(frame) > MOST_ROWS or len(frame) * len(frame.columns) > MOST_CELLS:
        raise OncofedError(
            f"The DataFrame is past the limit of {MOST_ROWS:,} rows or {MOST_CELLS:,} cells. Keep "
            "only the rows and columns that are needed."
        )
    return list(map(str, frame.columns)), [list(map(_text, row)) for row in frame.iter_rows()]


def _text(cell: object) -> str:
    """pandas turns a column of whole numbers into floats as soon as one is missing."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)

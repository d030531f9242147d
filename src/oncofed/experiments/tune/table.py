"""Reads a table of schemes, such as the schemes.csv that a search writes."""

import math
from contextlib import suppress
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.wording import some_of
from oncofed.data.tables.sheet import column_key, read_sheet
from oncofed.experiments.tune.schemes import MEANS, RULE_NAMES, Scheme
from oncofed.experiments.tune.space import searchable_in, value_of
from oncofed.models.hub.names import model_name
from oncofed.study.given import GivenSettings
from oncofed.study.schema import Study

MOST_SCHEMES = 1000
_NAMES = ("model", "scheme")
_NEEDED = (*_NAMES, "lr", "batch_size", "optimizer")
_SCORES = ("validation_loss", "validation_f1")
_HEADING_ALIASES = {"learningrate": "lr", "optimiser": "optimizer"}


def read_schemes(path: Path, shared: GivenSettings) -> tuple[list[Scheme], list[str]]:
    """Returns the table's rows as schemes, and the headings that were not recognised.

    Each value is checked as the setting itself would be. Only a rule's row may have blanks.
    """
    known = {column_key(key): key for key in (*_NAMES, *_SCORES, *searchable_in(shared))}
    known |= _HEADING_ALIASES

    def keys_of(cells: list[str]) -> list[str | None]:
        return [known.get(column_key(cell)) for cell in cells]

    sheet = read_sheet(path, lambda cells: set(_NEEDED) <= set(keys_of(cells)))
    if sheet is None or not 0 < len(sheet.rows) <= MOST_SCHEMES:
        raise OncofedError(
            f"{path} is not a table of optima. It needs the columns model, scheme, learning_rate, "
            f"batch_size and optimizer, and from 1 to {MOST_SCHEMES:,} rows."
        )
    keys, schemes = keys_of(sheet.header), dict[tuple[str, str], Scheme]()
    if twice := sorted({key for key in keys if key and keys.count(key) > 1}):
        raise OncofedError(f"{path} has two columns for {some_of(twice)}. Keep one.")
    for number, cells in sheet.rows:
        try:
            if len(cells) > len(keys):
                raise OncofedError("it has more cells than the header. Look for a stray comma.")
            row = {key: cell for key, cell in zip(keys, cells, strict=True) if key}
            scheme = _scheme(row, shared)
            if (place := (scheme.model, scheme.name.casefold())) in schemes:
                raise OncofedError(f"{scheme.model} has the scheme {scheme.name} twice. Keep one.")
        except OncofedError as error:
            raise OncofedError(f"{path}, row {number}: {error}") from None
        schemes[place] = scheme
    unread = [cell for cell, key in zip(sheet.header, keys, strict=True) if cell and not key]
    return list(schemes.values()), unread


def _scheme(row: dict[str, str], shared: GivenSettings) -> Scheme:
    name = row["scheme"].lower() if row["scheme"].lower() in RULE_NAMES else row["scheme"]
    settings = [key for key in row if key not in (*_NAMES, *_SCORES)]
    if blank := [key for key in (*_NAMES, *(() if name in MEANS else settings)) if not row[key]]:
        raise OncofedError(f"it has no {some_of(blank)}. Fill that in.")
    values = {}
    for key in filter(row.get, settings):
        is_whole = key in Study.model_fields and Study.model_fields[key].annotation is int
        values[key] = value_of(key, row[key] if is_whole else row[key].replace(",", "."), shared)
    loss, f1 = (_score(key, row.get(key, "")) for key in _SCORES)
    return Scheme(model_name(row["model"]), name, values, loss, f1)


def _score(key: str, cell: str) -> float | None:
    if not cell:
        return None
    with suppress(ValueError):
        if 0 <= (value := float(cell.replace(",", "."))) < math.inf:
            return value
    raise OncofedError(f'{key} is "{cell}". Give a number from 0 up, or leave it blank.')

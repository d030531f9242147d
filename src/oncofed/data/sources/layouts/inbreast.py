"""Reads INbreast (Moreira et al., 2012): films named by number and patient, and their BI-RADS."""

import re
from pathlib import Path

from oncofed.data.records import Source
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.layouts.join import Finding, join
from oncofed.data.sources.listing import Listing
from oncofed.data.tables.sheet import read_columns

_FILM_NUMBER = re.compile(r"\d{8}(?!\d)")


def read(listing: Listing, settings: SourceSettings) -> Source | None:
    if not any(map(_film, listing.images)):
        return None
    for table in listing.tables:
        if "inbreast" in table.name.lower() and (
            rows := read_columns(table, "File Name", "Bi-Rads")
        ):
            break
    else:
        return None
    findings = [
        Finding(film[0], f"{table}, row {number}", f"BI-RADS {grade.lower()}", row=row)
        for number, (name, grade), row in rows
        if (film := _FILM_NUMBER.match(name)) and re.fullmatch(r"[1-6][a-cA-C]?", grade)
    ]
    source = join(listing, "INbreast", findings, _film, settings)
    if settings.label_column:
        return source
    source.meanings = {f.class_name: int(f.class_name >= "BI-RADS 4") for f in findings}
    source.notes.append("BI-RADS 4 to 6 count as cancer. That is suspicion, not pathology.")
    return source


def _film(path: Path) -> str | None:
    match = _FILM_NUMBER.match(path.name)
    return match[0] if match else None

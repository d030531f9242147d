"""Reads mini-MIAS (Suckling et al., 1994): mdb001.pgm to mdb322.pgm, and Info.txt."""

import re
from pathlib import Path

from oncofed.base.files import read_text
from oncofed.data.records import Source
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.layouts.join import Finding, join
from oncofed.data.sources.listing import Listing
from oncofed.data.sources.patients import MIAS_NAME
from oncofed.data.tables.sheet import MOST_BYTES

# The groups are the film's number, B or M, and any circle's x, y and radius.
ROW = re.compile(
    r"\s*mdb(\d{3})\s+[FGD]\s+(?:NORM\b|[A-Z]{4}\s+([BM])\b(?:\s+(\d+)\s+(\d+)\s+(\d+))?)"
)
_TRAITS = ("tissue", "abnormality")  # the two columns after the film's name
_CLASSES = {None: "normal", "B": "benign", "M": "malignant"}


def read(listing: Listing, settings: SourceSettings) -> Source | None:
    if not any(map(_film, listing.images)):
        return None
    findings = [
        Finding(match[1], f"{table}, row {number}", _CLASSES[match[2]], traits=_traits(line))
        for table in listing.tables
        if table.suffix.lower() == ".txt"
        for number, line in enumerate(read_text(table, MOST_BYTES).split("\n"), start=1)
        if (match := ROW.match(line))
    ]
    if not findings:
        return None
    source = join(listing, "mini-MIAS", findings, _film, settings)
    source.notes.append("Normal films count as not cancer; --exclude normal leaves them out.")
    return source


def _traits(line: str) -> dict[str, str]:
    return dict(zip(_TRAITS, line.split()[1:], strict=False))


def _film(path: Path) -> str | None:
    match = MIAS_NAME.match(path.name)
    return match[1] if match else None

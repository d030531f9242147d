"""Tells which of a table's other columns may name a slide, an exam or another set of images."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from oncofed.data.sources.patients import spelt_plainly
from oncofed.data.sources.sheet import heading

Kind = Literal["person", "slide", "part"]
FOLDER = "their folder"  # stands for a heading, where folders are named as slides or patients
_SUFFIX = "(instance)?(id|uid|uuid|no|nr|num|number|name|code|barcode)?"
_KINDS: dict[Kind, str] = {
    "person": "patient|subject|participant|person|woman|donor|pid|mrn|case|group",
    "slide": "slide|wsi|theirfolder",
    "part": "study|exam|examination|accession|visit|series|lesion|specimen|sample|block|barcode",
}
# Many images share these without belonging together.
_TRAITS = re.compile(
    "machine|scanner|device|manufacturer|model|site|hospital|cent(er|re)|institution|source|batch"
    "|fold|split|class|label|categor|type|density|birads|stage|grade|view|date|time|year|^age"
    "|locali[sz]ation|location|shape|margin|distribution|diagnos|patholog|note|comment|reader"
)
_MOST_COLUMNS = 100  # that are looked at


def kind_of(name: str) -> Kind | None:
    """What a heading says that its column names: a person, a slide, or another part of a case."""
    return next(
        (k for k, w in _KINDS.items() if re.fullmatch(f"({w}){_SUFFIX}", heading(name))), None
    )


def has_an_ids_heading(name: str) -> bool:
    return bool(re.search("(id|no|nr|num|number|code|key)$|breast|patient|slide", heading(name)))


def identifiers_in(
    rows: Iterable[tuple[Path, Mapping[str, str]]], headings: Iterable[str]
) -> dict[str, dict[Path, str]]:
    """Each image's cell in those columns that could be identifiers, by heading."""
    possible = [name for name in headings if kind_of(name) or not _TRAITS.search(heading(name))]
    possible.sort(key=lambda name: not kind_of(name))
    columns: dict[str, dict[Path, str]] = {name: {} for name in possible[:_MOST_COLUMNS] if name}
    for path, row in rows:
        for name, cells in columns.items():
            if cell := row.get(name):
                cells[path] = cell
    return {name: cells for name, cells in columns.items() if _could_identify(name, cells.values())}


def _could_identify(name: str, cells: Iterable[str]) -> bool:
    if kind_of(name) or has_an_ids_heading(name):
        return True
    return any(spelt_plainly(cell) and not re.fullmatch(r"[-+\d.,:/ eE%]+", cell) for cell in cells)

"""Tells which columns and folders may name a slide, an exam or another set of images."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from oncofed.data.sources.patients import in_barcode, normalise_patient_id
from oncofed.data.tables.sheet import column_key

Kind = Literal["person", "slide", "part"]
# These stand for headings: folders that are named as patients or slides, and any below a class.
NAMED_FOLDER, SUBFOLDER = "their folder", "the folder below the class"
DICOM_UID = re.compile(r"\d+(\.\d+){3,}")
_PREFIX = "(source|parent|orig(inal)?|anon(ymi[sz]ed)?|hospital|dicom|bcr|tcga)*"
_ID = "(u?u?id|no|nr|num|number|code|idx|index|key|hash|anon)"
_SUFFIX = f"(instance|submitter|file)?({_ID}|name|barcode|path|file|dir|folder)?"
_KINDS: dict[Kind, str] = {
    "person": "patient|subject|subj|participant|person|woman|donor|pid|e?mpi|mrn|case|group"
    f"|(pat|pt){_ID}|hospital(no|number)",
    "slide": "slide|wsi",
    "part": "study|exam|examination|accession|visit|series|lesion|specimen|sample|block|barcode"
    f"|theirfolder|(acc|encounter|biopsy|core|nodule|tumou?r){_ID}",
}
# Many images share these without belonging together. The last word of a heading decides.
_TRAITS = re.compile(
    "(machine|scanner|device|manufacturer|model|site|hospital|cent(er|re)|institution|source|batch"
    "|fold|split|class|label|category|type|density|birads|stage|grade|view|date|time|year|(?<!im)age"
    "|locali[sz]ation|location|shape|margin|distribution|diagnosis|pathology|note|comment|reader)"
    f"s?{_SUFFIX}$"
)
_MOST_COLUMNS_READ = 100


def kind_of(name: str) -> Kind | None:
    """Says from a heading what its column identifies: a person, a slide or part of a case."""
    words = _bare(name)
    fits = (k for k, w in _KINDS.items() if re.fullmatch(f"{_PREFIX}({w}){_SUFFIX}", words))
    return next(fits, None)


def kind_of_folder(name: str) -> Kind | None:
    """Says what a folder identifies, if it is named like patient_7 or by a study's UID."""
    if DICOM_UID.fullmatch(name):
        return "part"
    word, *number = re.split(r"[\W_]+|(?=\d)", name, maxsplit=1)
    return kind_of(word) if re.search(r"\d", "".join(number)) else None


def has_an_ids_heading(name: str) -> bool:
    return bool(re.search(f"{_ID}$|breast|patient|slide", _bare(name)))


def identifiers_in(
    rows: Iterable[tuple[Path, Mapping[str, str]]], headings: Iterable[str]
) -> dict[str, dict[Path, str]]:
    """Returns each image's cell in the columns that could be identifiers, by heading."""
    possible = sorted(filter(None, headings), key=lambda name: (not kind_of(name), _is_trait(name)))
    columns: dict[str, dict[Path, str]] = {name: {} for name in possible[:_MOST_COLUMNS_READ]}
    for path, row in rows:
        for name, cells in columns.items():
            if cell := row.get(name):
                cells[path] = cell
    return {name: cells for name, cells in columns.items() if _could_identify(name, cells.values())}


def _could_identify(name: str, cells: Iterable[str]) -> bool:
    distinct = set(cells)
    if kind_of(name) or any(map(in_barcode, distinct)):
        return True
    if _is_trait(name):
        return False
    return has_an_ids_heading(name) or any(
        normalise_patient_id(cell) and not re.fullmatch(r"[-+\d.,:/ eE%]+", cell)
        for cell in distinct
    )


def _is_trait(name: str) -> bool:
    return bool(_TRAITS.search(_bare(name))) or _bare(name).startswith(("age", "diagnos"))


def _bare(name: str) -> str:
    """Returns the heading's letters and digits, without any remark in brackets."""
    return column_key(re.sub(r"\(.*?\)", "", name))

"""Reads CBIS-DDSM (Lee et al., 2017), in TCIA's DICOM edition and Kaggle's JPEG one."""

import re
from dataclasses import replace
from pathlib import Path

from oncofed.data.records import Source
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.layouts.join import Finding, join
from oncofed.data.sources.listing import Listing
from oncofed.data.tables.sheet import read_columns

_TABLE = re.compile(r"(mass|calc)_case_description_(train|test)_set", re.IGNORECASE)
PATH_COLUMNS = ("image file path", "ROI mask file path", "cropped image file path")
# A whole film's folder has no number on the end; those of masks and crops do.
_LESION_FOLDER = re.compile(r"(Mass|Calc)-(Training|Test)_P_\d{5}_[A-Z]+_[A-Z]+_\d+")


def folders_in(written: str) -> list[str]:
    """Returns the case and series of case/study/series/file. A download keeps one or the other."""
    return written.split("/")[0:3:2]


def read(listing: Listing, settings: SourceSettings) -> Source | None:
    findings: list[Finding] = []
    film_of: dict[str, str] = {}  # by the name of a case's folder or of its series'
    lesion_series: set[str] = set()
    for table in listing.tables:
        if not (name := _TABLE.match(table.name)):
            continue
        rows = read_columns(table, "patient_id", "pathology", *PATH_COLUMNS)
        for number, (patient, pathology, written, *lesions), row in rows or []:
            parts = written.split("/")
            film_of |= dict.fromkeys(folders_in(written), parts[0])
            lesion_series.update(uid for lesion in lesions for uid in lesion.split("/")[2:3])
            findings.append(
                Finding(
                    key=parts[0],
                    where=f"{table}, row {number}",
                    class_name=pathology.lower().removesuffix("_without_callback"),
                    patient=patient,
                    split="test" if name[2].lower() == "test" else "train",
                    row=row,
                )
            )
    if not findings:
        return None
    # Some films are in both collections, as a benign mass and a malignant calcification or so.
    malignant = {_view(f.key) for f in findings if f.class_name == "malignant"}
    findings = [
        replace(f, class_name="malignant") if _view(f.key) in malignant else f for f in findings
    ]

    def is_lesion(path: Path) -> bool:
        return any(p in lesion_series or _LESION_FOLDER.fullmatch(p) for p in path.parts[:-1])

    def film(path: Path) -> str | None:
        return next((film_of[p] for p in (*path.parts[:-1], path.stem) if p in film_of), None)

    films = [path for path in listing.images if film(path) or not is_lesion(path)]
    source = join(replace(listing, images=films), "CBIS-DDSM", findings, film, settings)
    if len({entry.split for entry in source.entries}) == 1:  # half of the official split
        source.entries = [replace(entry, split=None) for entry in source.entries]
    if lesion_files := len(listing.images) - len(films):
        source.notes.append(f"Whole films are used; {lesion_files:,} masks and crops are not.")
    return source


def _view(case: str) -> str:
    """Returns P_00001_LEFT_CC for Mass-Training_P_00001_LEFT_CC."""
    return case.partition("_")[2]

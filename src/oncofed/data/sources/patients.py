"""Finds an image's patient: from its table, a pattern, a publisher's file name or DICOM tags."""

import re
from collections.abc import Callable

from oncofed.base.errors import OncofedError
from oncofed.data.records import Entry
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.labels import plain
from oncofed.data.tables.values import is_blank

INBREAST_NAME = re.compile(r"(\d{8})_([0-9a-f]{16})_MG_[LR]_", re.IGNORECASE)
MIAS_NAME = re.compile(r"mdb(\d{3})(?!\d)", re.IGNORECASE)
BREAKHIS_NAME = re.compile(r"SOB_([BM])_[A-Z]+-(\d+-\d+)[A-Z]*-\d+-\d+", re.IGNORECASE)

_PUBLISHED_NAMES: list[tuple[re.Pattern[str], Callable[[re.Match[str]], str]]] = [
    (INBREAST_NAME, lambda match: match[2]),
    # Consecutive films are one woman's left and right breast.
    (MIAS_NAME, lambda match: f"mias-{(int(match[1]) + 1) // 2}"),
    # The subtype and trailing letters are dropped, since one patient appears under two subtypes.
    (BREAKHIS_NAME, lambda match: match[2]),
    (re.compile(r"(?:D\d_)?([A-D]_\d{4})_\d\.(?:LEFT|RIGHT)_"), lambda match: match[1]),  # DDSM
    (re.compile(r"(?:\w+-\w+_)?(P_\d{5})_(?:LEFT|RIGHT)_"), lambda match: match[1]),  # CBIS-DDSM
    (re.compile(r"(\d+)_\d+_png\.rf\.[0-9a-f]{32}"), lambda match: match[1]),  # RSNA, as JPEG
]
# A patient's code has a digit or starts with A, which sets it apart from "TCGA-OV-data".
_BARCODE = re.compile(
    r"TCGA[-_.]([A-Z0-9]{2})[-_.]((?=\w{0,3}\d|(?-i:A[A-Z]))[A-Z0-9]{4})(?![A-Z0-9])", re.IGNORECASE
)
_PLACEHOLDERS = frozenset({"none", "removed", "anon", "anonymous", "anonymized", "anonymised"})


def patient_of(entry: Entry, tagged: str | None, settings: SourceSettings) -> str | None:
    """Returns the normalised patient ID: "P 7" and "p_7" are one person, as are "007" and "7"."""
    return normalise_patient_id(patient_as_written(entry, tagged, settings))


def patient_as_written(entry: Entry, tagged: str | None, settings: SourceSettings) -> str | None:
    """Finds the image's patient ID. tagged: the ID in the file's DICOM tags."""
    if normalise_patient_id(entry.patient):
        return in_barcode(entry.patient or "") or entry.patient
    if pattern := settings.patient_pattern:
        match = re.search(pattern, entry.path.as_posix())
        if not match or not match[1]:
            raise OncofedError(
                f'--patient-pattern "{pattern}" finds no patient in {entry.path}. '
                "Change it so that it matches every image's path."
            )
        return in_barcode(match[1]) or match[1]
    if settings.ignores("patient"):
        return None
    return in_published_name(entry.path.name) or in_published_name(tagged or "") or tagged


def in_published_name(name: str) -> str | None:
    for pattern, patient in _PUBLISHED_NAMES:
        if match := pattern.match(name):
            return patient(match)
    return in_barcode(name)


def in_barcode(text: str) -> str | None:
    """Finds the patient's part of a TCGA barcode, whose later parts name a sample and a slide."""
    match = _BARCODE.search(text)
    return f"TCGA-{match[1]}-{match[2]}".upper() if match else None


def sample_in_barcode(text: str) -> str:
    """Finds the type of sample in a TCGA barcode, such as 01 for a tumour, or returns nothing."""
    match = _BARCODE.search(text)
    sample = match and re.match(r"[-_.](\d\d)(?!\d)", text[match.end() :])
    return sample[1] if sample else ""


def normalise_patient_id(patient: str | None) -> str | None:
    name = plain(patient or "")
    if name in _PLACEHOLDERS or is_blank(name):
        return None
    return (name.lstrip("0") or "0") if name.isdecimal() else name

"""Finds the rows of a --clinical table that are about an image: by patient, site, file and side."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.data.columns.breasts import SIDE_COLUMNS, VIEW_COLUMNS, Film, position_in
from oncofed.data.records import Cells, Entry
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.identifiers import DICOM_UID
from oncofed.data.sources.labels import USUAL, plain
from oncofed.data.sources.listing import (
    DICOM_SUFFIXES,
    SLIDE_SUFFIXES,
    holds_features,
    strip_extensions,
)
from oncofed.data.sources.patients import (
    in_barcode,
    normalise_patient_id,
    patient_as_written,
    sample_in_barcode,
)
from oncofed.data.tables.columns import file_columns, site_in
from oncofed.data.tables.sheet import Row, Sheet, column_key

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


@dataclass(frozen=True)
class ClinicalRow:
    """A row of --clinical, with the patient, site, files and side that it states, or blanks."""

    number: int
    cells: Cells
    patient: str  # as it is written
    site: str
    files: frozenset[str]
    sample: str  # of a TCGA barcode
    side: str
    view: str

    @property
    def person(self) -> str:
        """A key that sets the patient apart from another site's patient with the same ID."""
        key = patient_key(self.patient)
        return key if is_unique(self.patient) else f"{self.site}: {key}"


@dataclass(frozen=True)
class Match:
    """The rows of --clinical that match one image."""

    patient: str | None
    site: str  # as DATA has it, or nothing
    of_patient: list[ClinicalRow]
    of_image: list[ClinicalRow]  # without those that are about other files, or the other side
    is_at_another_site: bool  # whether only other sites have a patient of that ID


class ClinicalRows:
    """An index of the rows of --clinical, by patient and by file."""

    def __init__(self, sheet: Sheet, patient_column: int, settings: SourceSettings) -> None:
        self._settings = settings
        files = [column for column in file_columns(sheet.header) if column != patient_column]
        self._file_headings = {column_key(sheet.header[column]) for column in files}
        self.rows = [
            self._read(sheet, number, cells, cells[patient_column])
            for number, cells in _rows_with_patients(sheet, patient_column)
        ]
        self._sites = {row.site for row in self.rows} - {""}
        self._of_patient = gather(self.rows, lambda row: patient_key(row.patient))
        self._of_file: dict[str, list[ClinicalRow]] = {}
        for row in self.rows:
            for name in row.files:
                self._of_file.setdefault(name, []).append(row)

    def match(self, data: Path, entry: Entry, cells: Cells) -> Match:
        """Finds an image's patient and rows. cells: its row in DATA."""
        site = self._site_of(data, entry, cells)

        def at_site(rows: list[ClinicalRow]) -> list[ClinicalRow]:
            return [r for r in rows if not site or r.site in ("", site) or is_unique(r.patient)]

        if not (patient := patient_as_written(entry, None, self._settings)):
            names = strip_extensions(entry.path.name), entry.path.parent.name
            rows = at_site(self._of_file.get(_file_key(entry.path.name), [])) or [
                row for name in names for row in self._of_patient.get(patient_key(name), [])
            ]
            patients = {patient_key(row.patient) for row in rows}
            patient = rows[0].patient if len(patients) == 1 else None
        namesakes = self._of_patient.get(patient_key(patient or ""), [])
        rows = at_site(namesakes)
        of_image = _of_side(self._of_its_file(rows, entry.path, cells), entry.path, cells)
        return Match(patient, site, rows, of_image, bool(namesakes and not rows))

    def _read(self, sheet: Sheet, number: int, written: list[str], patient: str) -> ClinicalRow:
        cells = sheet.row(number, written)
        files = [cell for name, cell in cells.items() if column_key(name) in self._file_headings]
        samples = set(map(sample_in_barcode, written)) - {""}
        position = (
            c for name, c in cells.items() if column_key(name) in SIDE_COLUMNS + VIEW_COLUMNS
        )
        return ClinicalRow(
            number,
            cells,
            patient,
            plain(site_in(cells, self._settings)),
            frozenset(map(_file_key, files)) - {""},
            min(samples) if len(samples) == 1 else "",
            *position_in(" ".join(position)),
        )

    def _site_of(self, data: Path, entry: Entry, cells: Cells) -> str:
        """Takes the site from DATA's table, or else from the name of DATA or of a folder in it."""
        if self._settings.ignores("site"):
            return ""
        if site := entry.site or site_in(cells, self._settings):
            return plain(site)
        names = [data.name] if data.is_dir() else [data.stem, data.parent.name]
        if entry.path.is_relative_to(data):  # whose folders may also be patients or classes
            below = map(plain, entry.path.relative_to(data).parts[:-1])
            names += [name for name in below if not name.isdecimal() and name not in USUAL]
        return next((name for name in map(plain, names) if name in self._sites), "")

    def _of_its_file(self, rows: list[ClinicalRow], path: Path, cells: Cells) -> list[ClinicalRow]:
        """Keeps the rows that name the file, its slide in DATA or its folder, if any name files."""
        slides = [cell for name, cell in cells.items() if column_key(name) in self._file_headings]
        for name in map(_file_key, (path.name, *slides, path.parent.name)):
            if naming := [row for row in rows if name in row.files]:
                return naming
        # A file that is named after its patient alone stands for the whole patient.
        name = _file_key(path.name)
        if any(row.files and name != _file_key(row.patient) for row in rows):
            return []
        sample = sample_in_barcode(path.name)
        return [row for row in rows if not sample or row.sample in ("", sample)]


def patient_key(patient: str) -> str:
    return normalise_patient_id(in_barcode(patient) or patient.removeprefix("#")) or ""


def is_unique(patient: str) -> bool:
    """Says whether no two hospitals could give this ID to different patients."""
    return bool(in_barcode(patient) or _UUID.fullmatch(patient) or DICOM_UID.fullmatch(patient))


def _file_key(cell: str) -> str:
    """Drops a file's folders and extension, and the UUID that the GDC adds to a barcode."""
    name = strip_extensions(cell.replace("\\", "/").split("/")[-1])
    slide, _, last = name.rpartition(".")
    return normalise_patient_id(slide if slide and _UUID.fullmatch(last) else name) or ""


def _of_side(rows: list[ClinicalRow], path: Path, cells: Cells) -> list[ClinicalRow]:
    """Keeps the rows that are about the image's side and view, or about none."""
    is_named = any(_file_key(path.name) in row.files for row in rows)
    if is_named or not any(row.side or row.view for row in rows):
        return rows
    from oncofed.data.decoding.dicom import position_in_file  # slow to import

    tags = position_in_file(path, is_dicom=path.suffix.lower() in DICOM_SUFFIXES)
    film = Film.of(None, None, path, cells, tags)
    # Beside slides, a side is that of the tumour which they all show.
    is_a_slide = holds_features(path) or path.suffix.lower() in SLIDE_SUFFIXES
    has_sides = any(column_key(name) in SIDE_COLUMNS for name in cells)
    if not (film.side or has_sides) and (is_a_slide or in_barcode(str(path))):
        return rows
    rows = [row for row in rows if not film.view or row.view in ("", film.view)]
    return [row for row in rows if row.side == film.side] or [row for row in rows if not row.side]


def _rows_with_patients(sheet: Sheet, patient_column: int) -> Iterator[Row]:
    # A row that starts with # is a comment, unless all do, as #1, #2 and so on.
    starts = {cells[0][:1] for _, cells in sheet.rows if any(cells[1:])}
    for number, cells in sheet.rows:
        if any(cells[len(sheet.header) :]):
            raise OncofedError(
                f"{sheet.path}, row {number}: it has more cells than the header. Put quotation "
                "marks around text with commas."
            )
        is_a_comment = cells[0].startswith("#") and (starts != {"#"} or not any(cells[1:]))
        if column_key(patient_key(cells[patient_column])) and not is_a_comment:
            yield number, cells

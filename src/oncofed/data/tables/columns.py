"""Works out which column of a label table plays which role."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.wording import did_you_mean, some_of
from oncofed.data.records import SPLIT_NAMES, Cells
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.labels import plain
from oncofed.data.sources.listing import names_an_image
from oncofed.data.sources.patients import in_barcode
from oncofed.data.tables.sheet import Sheet, column_key, read_sheet, readings

# For each role, the usual headings in falling order of trust. Two of one rank are ambiguous.
_HEADINGS = {
    "path": [
        "path",
        "filepath imagepath imgpath imagefilepath fullpath relativepath",
        "file filename imagefile imagefilename imagename imgname fname",
        "image img images",
        "imageid imgid fileid",
        "name id",
        "slide slideid slidename wsi",
    ],
    "label": [
        "label",
        "labels class classname pathology diagnosis cancer malignant malignancy target "
        "iscancer ismalignant groundtruth benignmalignant",
        "category outcome classification",
    ],
    "patient": [
        "patient patientid",
        "subject subjectid participant participantid patientno patientnumber pid mrn",
        "bcrpatientbarcode patientbarcode casesubmitterid casessubmitterid",  # TCGA's and the GDC's
        "case caseid",
        "group groupid",
    ],
    "site": ["site siteid", "hospital hospitalid centre center institution client clientid"],
    "split": ["split", "set subset partition"],
}


class NoHeaderError(OncofedError):
    """The file has no columns that could be a path and a label."""


def read_with_roles(path: Path, settings: SourceSettings) -> tuple[Sheet, dict[str, int]]:
    """Reads a label table, and returns it with the column of each role that it has."""
    needed = _needed(settings)
    sheet = read_sheet(path, lambda cells: all(columns_for(cells, r, settings) for r in needed))
    sheet = sheet or _with_class_columns(path, settings)
    if sheet is None:
        if bare := _without_header(path):
            return bare
        raise _no_header(path, settings)
    return sheet, roles_in(path, sheet, _HEADINGS, settings)


def _needed(settings: SourceSettings) -> tuple[str, ...]:
    """Returns the roles that a table must have to be DATA. Its labels may be in --clinical."""
    return ("path",) if settings.clinical and settings.ignores("label") else ("path", "label")


def has_column(path: Path, role: str, settings: SourceSettings) -> bool:
    """Says whether the file is a table with a column for that role."""
    try:
        return bool(read_sheet(path, lambda cells: bool(columns_for(cells, role, settings))))
    except OncofedError:
        return False


def roles_in(
    path: Path, sheet: Sheet, wanted: Iterable[str], settings: SourceSettings
) -> dict[str, int]:
    """Returns the column of each wanted role that the table has."""
    roles: dict[str, int] = {}
    for role in wanted:
        columns = [c for c in columns_for(sheet.header, role, settings) if c not in roles.values()]
        if any(cells[c] != cells[columns[0]] for c in columns[1:] for _, cells in sheet.rows):
            rivals = some_of([f'"{sheet.header[column]}"' for column in columns], 5, " and ")
            raise OncofedError(
                f"{path}: {rivals} could each be the {role}. "
                f"Rename one, or choose with --{role}-column NAME."
            )
        if columns:
            roles[role] = columns[0]
        elif role == "patient" and settings.clinical:
            continue  # the flag may name the other table's column
        elif role in _needed(settings) or _requested_heading(role, settings) not in (None, "none"):
            for taken in columns_for(sheet.header, role, settings):
                other = next(name for name, column in roles.items() if column == taken)
                raise OncofedError(
                    f'{path}: the column "{sheet.header[taken]}" cannot be both the {other} and '
                    f"the {role}. Name another with --{other}-column or --{role}-column."
                )
            raise OncofedError(_lacks(path, sheet.header, role, settings))
    return roles


def read_paths(path: Path, settings: SourceSettings) -> list[tuple[int, str, str | None, Cells]]:
    """Returns each row's number, file name, patient and cells. The table need not have labels."""
    sheet = read_sheet(path, lambda cells: bool(columns_for(cells, "path", settings)))
    if sheet is None:
        if bare := _without_header(path):
            return [(number, cells[bare[1]["path"]], None, {}) for number, cells in bare[0].rows]
        raise _no_header(path, settings)
    wanted = ["path", "patient", "site"] if settings.site_column else ["path", "patient"]
    roles = roles_in(path, sheet, wanted, settings)
    slides = [c for c, cell in enumerate(sheet.header) if column_key(cell) in ("slide", "slideid")]
    if slides and "patient" not in roles and not settings.ignores("patient"):
        roles["patient"] = slides[0]
        if not all(in_barcode(cells[slides[0]]) for _, cells in sheet.rows):
            log.warning(f"{path} has no patient column, so its slides stand in for patients.")
    patient = roles.get("patient")
    return [
        (
            number,
            cells[roles["path"]],
            None if patient is None else cells[patient],
            sheet.row(number, cells),
        )
        for number, cells in sheet.rows
    ]


def _requested_heading(role: str, settings: SourceSettings) -> str | None:
    name = getattr(settings, f"{role}_column")
    return name and column_key(name)


def columns_for(cells: list[str], role: str, settings: SourceSettings) -> list[int]:
    """Returns the columns of a header that could play the role."""
    requested = _requested_heading(role, settings)
    headings = [column_key(cell) for cell in cells]
    ranks = [[requested]] if requested else []
    # Two tables that are joined may head their patients differently.
    if not requested or (role == "patient" and settings.clinical and requested != "none"):
        ranks += map(str.split, _HEADINGS[role])
    for rank in ranks:
        if columns := [column for column, name in enumerate(headings) if name in rank]:
            return columns
    return []


def file_columns(header: list[str]) -> list[int]:
    """Finds the columns that surely name files or slides. One headed id may hold row numbers."""
    names = set(" ".join(_HEADINGS["path"]).split()) - {"name", "id", "images"}
    return [column for column, cell in enumerate(header) if column_key(cell) in names]


def _without_header(path: Path) -> tuple[Sheet, dict[str, int]] | None:
    """Reads a bare list of image names, labels and perhaps splits. More would be guesswork."""
    for _, reading in readings(path):
        first = next(reading, None)
        if not first or len(first[1]) < 2 or not any(map(names_an_image, first[1])):
            continue
        width, roles = len(first[1]), {"path": list(map(names_an_image, first[1])).index(True)}
        if width <= 3:
            rows = [(n, cells + [""] * (width - len(cells))) for n, cells in (first, *reading)]
            for column in set(range(width)) - {roles["path"]}:
                is_split = all(plain(cells[column]) in SPLIT_NAMES for _, cells in rows)
                roles.setdefault("split" if is_split else "label", column)
        if len(roles) == width and "label" in roles:
            header = [f"{place} column" for place in ("first", "second", "third")[:width]]
            return Sheet(path, header, rows), roles
        raise NoHeaderError(
            f"{path} has no header, so its {width} columns cannot be told apart. Add a first row "
            "that names them, with path and label, and patient, site or split where it has those."
        )
    return None


def _with_class_columns(path: Path, settings: SourceSettings) -> Sheet | None:
    """Reads a table with a one-hot column for each class, and adds a label column to it."""
    sheet = read_sheet(
        path, lambda cells: len(cells) > 2 and bool(columns_for(cells, "path", settings))
    )
    if sheet is None or not sheet.rows or settings.label_column:
        return None
    with_role = {
        column for role in _HEADINGS for column in columns_for(sheet.header, role, settings)
    }
    classes = [
        column
        for column in range(len(sheet.header))
        if column not in with_role
        and all(plain(cells[column]) in ("0", "1") for _, cells in sheet.rows)
    ]
    rows = []
    for number, cells in sheet.rows:
        marked = [sheet.header[column] for column in classes if plain(cells[column]) == "1"]
        if len(classes) < 2 or len(marked) != 1:
            return None
        rows.append((number, [*marked, *cells]))
    return Sheet(path, ["label", *sheet.header], rows, sheet.totals)


def _no_header(path: Path, settings: SourceSettings) -> NoHeaderError:
    def header_score(cells: list[str]) -> tuple[int, bool]:
        return sum(bool(columns_for(cells, role, settings)) for role in _HEADINGS), len(cells) > 1

    starts = [cells for _, rows in readings(path) for _, cells in islice(rows, 10)]
    if not starts:
        return NoHeaderError(f"{path} is empty. It needs a header such as path,label and rows.")
    header = max(starts, key=header_score)
    if not "".join(header).isprintable():
        return NoHeaderError(
            f"{path} is not a label table. DATA is a folder of class folders, "
            "or a CSV, TSV, xls or xlsx table with path and label columns."
        )
    role = next(role for role in _needed(settings) if not columns_for(header, role, settings))
    hint = ""
    if columns_for(header, "patient", settings) and not settings.clinical:
        hint = (
            " If the labels are in a table of patients, add that with --clinical TABLE."
            if role == "label"
            else " If its rows are patients, give it as --clinical, and their files as DATA."
        )
    return NoHeaderError(_lacks(path, header, role, settings) + hint)


def _lacks(path: Path, header: list[str], role: str, settings: SourceSettings) -> str:
    has = some_of([f'"{cell[:40]}"' for cell in header if cell], 12)
    if name := getattr(settings, f"{role}_column"):
        return (
            f'{path} has no column "{name}" ({settings.flag_of(role)}). '
            f"It has {has}.{did_you_mean(name, header)}"
        )
    return (
        f"{path} has no {role} column among {has}. "
        f'Head it "{role}", or name it with --{role}-column NAME. '
        "If that row is not a header, add one."
    )


def site_in(cells: Cells, settings: SourceSettings) -> str:
    """Returns the site in a row from `read_paths`, or ""."""
    columns = [] if settings.ignores("site") else columns_for(list(cells), "site", settings)
    return list(cells.values())[columns[0]] if columns else ""

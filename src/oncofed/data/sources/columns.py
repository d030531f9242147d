"""Works out which column of a label table plays which role."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.wording import did_you_mean, some_of
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.listing import IMAGE_SUFFIXES
from oncofed.data.sources.sheet import Sheet, heading, read_sheet, readings

# For each role, the usual headings in falling order of trust. Two of one rank are ambiguous.
_USUAL = {
    "path": [
        "path",
        "filepath imagepath imgpath imagefilepath fullpath relativepath",
        "file filename imagefile imagefilename imagename imgname fname",
        "image img images",
        "imageid imgid fileid",
        "name id",
    ],
    "label": [
        "label",
        "labels class classname pathology diagnosis cancer malignant malignancy target "
        "iscancer ismalignant groundtruth benignmalignant",
        "category outcome",
    ],
    "patient": [
        "patient patientid",
        "subject subjectid participant participantid patientno patientnumber pid mrn",
        "case caseid",
        "slide slideid",
        "group groupid",
    ],
    "site": ["site siteid", "hospital hospitalid centre center institution client clientid"],
    "split": ["split", "set subset partition"],
}
_NEEDED = ("path", "label")


class NoHeaderError(OncofedError):
    """The file has no columns that could be a path and a label."""


def read_with_roles(path: Path, settings: SourceSettings) -> tuple[Sheet, dict[str, int]]:
    """The table, and the column of each role that it has."""
    sheet = read_sheet(path, lambda cells: all(_fitting(cells, r, settings) for r in _NEEDED))
    if sheet is None:
        if bare := _without_header(path):
            return bare, {"path": 0, "label": 1}
        raise _no_header(path, settings)
    return sheet, _roles(path, sheet, _USUAL, settings)


def _roles(
    path: Path, sheet: Sheet, wanted: Iterable[str], settings: SourceSettings
) -> dict[str, int]:
    roles: dict[str, int] = {}
    for role in wanted:
        columns = [c for c in _fitting(sheet.header, role, settings) if c not in roles.values()]
        if len({tuple(cells[c] for _, cells in sheet.rows) for c in columns}) > 1:
            rivals = " and ".join(f'"{sheet.header[column]}"' for column in columns)
            raise OncofedError(
                f"{path}: {rivals} could each be the {role}. "
                f"Rename one, or choose with --{role}-column NAME."
            )
        if columns:
            roles[role] = columns[0]
        elif role in _NEEDED or _asked(role, settings) not in (None, "none"):
            raise OncofedError(_lacks(path, sheet.header, role, settings))
    return roles


def read_paths(path: Path, settings: SourceSettings) -> list[tuple[int, str, str | None]]:
    """The row numbers, file names and patients of a table that need not have labels."""
    sheet = read_sheet(path, lambda cells: bool(_fitting(cells, "path", settings)))
    if sheet is None:
        if bare := _without_header(path):
            return [(number, cells[0], None) for number, cells in bare.rows]
        raise _no_header(path, settings)
    roles = _roles(path, sheet, ("path", "patient"), settings)
    return [
        (number, cells[roles["path"]], cells[roles["patient"]] if "patient" in roles else None)
        for number, cells in sheet.rows
    ]


def _asked(role: str, settings: SourceSettings) -> str | None:
    name = getattr(settings, f"{role}_column")
    return name and heading(name)


def _fitting(cells: list[str], role: str, settings: SourceSettings) -> list[int]:
    asked = _asked(role, settings)
    headings = [heading(cell) for cell in cells]
    for rank in [[asked]] if asked else map(str.split, _USUAL[role]):
        if columns := [column for column, name in enumerate(headings) if name in rank]:
            return columns
    return []


def _without_header(path: Path) -> Sheet | None:
    """A bare list of image names and labels. With a third column it would be guesswork."""
    for _, reading in readings(path):
        first = next(reading, None)
        if first and len(first[1]) == 2 and Path(first[1][0]).suffix.lower() in IMAGE_SUFFIXES:
            rows = [
                (number, cells + [""] * (2 - len(cells))) for number, cells in (first, *reading)
            ]
            return Sheet(["first column", "second column"], rows)
    return None


def _no_header(path: Path, settings: SourceSettings) -> NoHeaderError:
    def promise(cells: list[str]) -> tuple[int, bool]:
        return sum(bool(_fitting(cells, role, settings)) for role in _USUAL), len(cells) > 1

    starts = [cells for _, rows in readings(path) for _, cells in islice(rows, 10)]
    if not starts:
        return NoHeaderError(f"{path} is empty. It needs a header such as path,label and rows.")
    header = max(starts, key=promise)
    if not "".join(header).isprintable():
        return NoHeaderError(
            f"{path} is not a label table. DATA is a folder of class folders, "
            "or a CSV, TSV, xls or xlsx table with path and label columns."
        )
    role = next(role for role in _NEEDED if not _fitting(header, role, settings))
    return NoHeaderError(_lacks(path, header, role, settings))


def _lacks(path: Path, header: list[str], role: str, settings: SourceSettings) -> str:
    has = some_of([f'"{cell[:40]}"' for cell in header if cell], 12)
    if name := getattr(settings, f"{role}_column"):
        return (
            f'{path} has no column "{name}" (--{role}-column). '
            f"It has {has}.{did_you_mean(name, header)}"
        )
    return (
        f"{path} has no {role} column among {has}. "
        f'Head it "{role}", or name it with --{role}-column NAME.'
    )

"""Lists the images of a label table."""

import re
from pathlib import Path

from oncofed.base.wording import some_of
from oncofed.data.records import SPLIT_NAMES, Entry, Problem, Source
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.columns import read_with_roles
from oncofed.data.sources.labels import USUAL, plain
from oncofed.data.sources.listing import IMAGE_SUFFIXES, Listing
from oncofed.data.sources.locate import Locator
from oncofed.data.sources.sheet import Row

_NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "-", "?"})
_SUMMARY = re.compile(r"(grand )?(total|sum|count|mean|average)\b", re.IGNORECASE)


def read_table(path: Path, settings: SourceSettings, listing: Listing | None = None) -> Source:
    sheet, roles = read_with_roles(path, settings)
    columns = {role: sheet.header[column] for role, column in roles.items()}
    source = Source(path, "label table", columns=columns)
    locator = Locator(path.parent, listing)
    found = locator.find_all([cells[roles["path"]] for _, cells in sheet.rows])
    remarks = _remarks(sheet.rows, found, roles)
    if remarks:
        rows = some_of(sorted(remarks))
        source.notes.append(f"{path.name}: no image is named in row {rows}; read as remarks.")
    for (number, cells), files in zip(sheet.rows, found, strict=True):
        if number not in remarks:
            values = {role: cells[column] for role, column in roles.items()}
            _add(source, number, values, files, overflows=any(cells[len(sheet.header) :]))
    source.entries = list(dict.fromkeys(source.entries))
    # A table that only points elsewhere says nothing about the folder that it lies in.
    named = {file for files in found for file in files}
    if any(file.is_relative_to(path.parent) for file in named):
        source.files_without_row = [file for file in locator.listing.images if file not in named]
    return source


def _add(
    source: Source, number: int, values: dict[str, str], files: list[Path], *, overflows: bool
) -> None:
    where, name = f"{source.path}, row {number}", values["path"]
    split = plain(values.get("split", ""))
    cause = None
    if not files:
        cause = f'there is no file "{name}" under {source.path.parent}. Correct or remove the row.'
        source.rows_without_file.append(Problem(where, cause))
        return
    if len(files) > 1:
        cause = f'"{name}" could be {some_of(files, 2, " or ")}. Give its folder and extension.'
    elif overflows:
        cause = "it has more cells than the header. Put quotation marks around text with commas."
    elif plain(values["label"]) in _NO_VALUE:
        cause = f'"{name}" has no label. Fill it in, or remove the row.'
    elif values.get("site") == "":
        cause = f'"{name}" has no site. Fill it in, or pass --site-column none.'
    elif split not in _NO_VALUE and split not in SPLIT_NAMES:
        cause = (
            f'the split "{values["split"]}" is not train, validation or test. '
            "Correct it, or pass --split-column none."
        )
    if cause:
        source.unusable_rows.append(Problem(where, cause))
        return
    label, patient, site = values["label"], values.get("patient"), values.get("site")
    source.entries.append(Entry(files[0], label, patient, site, SPLIT_NAMES.get(split), number))


def _remarks(rows: list[Row], found: list[list[Path]], roles: dict[str, int]) -> set[int]:
    """The rows, such as totals and comments, that do not claim to be a labelled image."""
    remarks = set()
    for (number, cells), files in zip(rows, found, strict=True):
        name, label = cells[roles["path"]], cells[roles["label"]]
        first = next(cell for cell in cells if cell)
        is_labelled = label and (name or plain(label) in USUAL) and not _SUMMARY.match(first)
        is_claim = is_labelled or Path(name).suffix.lower() in IMAGE_SUFFIXES
        if not files and (first.startswith("#") or not is_claim):
            remarks.add(number)
    return remarks

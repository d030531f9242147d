"""Lists the images of a label table."""

import re
from itertools import chain, islice, zip_longest
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.wording import counted, some_of, with_details
from oncofed.data.records import SPLIT_NAMES, Entry, Problem, Source
from oncofed.data.settings import ALL_CLASSES, SourceSettings
from oncofed.data.sources.identifiers import identifiers_in
from oncofed.data.sources.labels import USUAL, is_class_name, plain
from oncofed.data.sources.listing import (
    Listing,
    holds_features,
    images_directly_in,
    names_an_image,
    strip_extensions,
)
from oncofed.data.sources.locate import Locator
from oncofed.data.sources.mask_names import is_marked
from oncofed.data.tables.columns import NoHeaderError, read_with_roles
from oncofed.data.tables.sheet import Row, readings
from oncofed.data.tables.values import is_blank

_SAMPLED_ROWS = 200
_SUMMARY = re.compile(r"(grand )?(total|sum|count|mean|average)\b", re.IGNORECASE)


def read_table(path: Path, settings: SourceSettings, listing: Listing | None = None) -> Source:
    locator = Locator(path.parent, listing)
    try:
        sheet, roles = read_with_roles(path, settings)
    except NoHeaderError:
        _refuse_rows_of_folders(path, locator)
        raise
    columns = {role: sheet.header[column] for role, column in roles.items()}
    blanks = Source(path, "")  # whose problems stop no run
    source = Source(path, "label table", columns=columns, unlabelled=blanks.entries)
    matches = locator.find_all([cells[roles["path"]] for _, cells in sheet.rows])
    matches = [_without_masks(files, path.parent) if len(files) > 1 else files for files in matches]
    if not any(len(files) == 1 for files in matches):
        _refuse_rows_of_folders(path, locator)
    unlabelled = [c for c, name in enumerate(sheet.header) if name == "Unlabeled"]  # by Roboflow
    remarks = _remarks(sheet.rows, matches, roles)
    if remarks or sheet.totals:
        numbers = some_of(sorted({*remarks, *sheet.totals}))
        source.notes.append(
            with_details(f"no image is named in row {numbers}; read as remarks.", path.name)
        )
    for (number, cells), files in zip(sheet.rows, matches, strict=True):
        if number not in remarks:
            values = {role: cells[column] for role, column in roles.items()}
            if any(plain(cells[column]) == "1" for column in unlabelled):
                values["label"] = ""
            overflows = any(cells[len(sheet.header) :])
            if "label" not in values or overflows or is_an_outcome(values["label"], settings):
                _add(source, number, values, files, overflows=overflows)
            else:
                source.without_outcome.append(files[0] if files else path.parent / values["path"])
                _add(blanks, number, values | {"label": ""}, files, overflows=False)
    source.entries = list(dict.fromkeys(source.entries))
    labelled = {entry.path for entry in source.entries}
    source.without_outcome = [f for f in dict.fromkeys(source.without_outcome) if f not in labelled]
    _check_dashes(path, sheet.rows, roles, settings)
    rows = [(f[0], sheet.row(*row)) for row, f in zip(sheet.rows, matches, strict=True) if f]
    for file, row in rows:
        source.rows.setdefault(file, []).append(row)
    others = (name for column, name in enumerate(sheet.header) if column not in roles.values())
    source.identifiers = identifiers_in(rows, others)
    listed = {file for files in matches for file in files}
    # A table that was given by itself speaks only of the folders that its own images lie in.
    folders = sorted({file.parent for file in listed if file.is_relative_to(path.parent)})
    nearby = listing.images if listing else list(chain(*map(images_directly_in, folders)))
    # A table may name the other file of a slide, such as its .pt file and not its .h5 file.
    listed_stems = {strip_extensions(f.name) for f in listed - set(nearby)}
    source.files_without_row = [
        file
        for file in nearby
        if file not in listed
        and not (holds_features(file) and strip_extensions(file.name) in listed_stems)
    ]
    if unread := locator.features_beside(labelled):
        source.warnings.append(unread_features(unread))
    return source


def is_an_outcome(label: str, settings: SourceSettings) -> bool:
    """Says whether a label is a result: not blank, or a named class, or "-" beside a named "+"."""
    is_a_sign = label == "-" and is_class_name("+", settings)
    return not is_blank(label) or is_a_sign or bool(label and is_class_name(label, settings))


def unread_features(files: list[Path]) -> str:
    return with_details(
        f"{counted(len(files), 'feature file is', 'feature files are')} not read, since images or "
        "slides of the same names are. To use features, list them with their endings in a table.",
        some_of(files, 3),
    )


def _check_dashes(
    path: Path, rows: list[Row], roles: dict[str, int], settings: SourceSettings
) -> None:
    """Refuses "-" as a label beside "+", where it may be a blank or a negative result."""
    if settings.classes == ALL_CLASSES and "label" in roles:
        labels = {cells[roles["label"]]: number for number, cells in reversed(rows)}
        if {"+", "-"} <= labels.keys() and not is_an_outcome("-", settings):
            raise OncofedError(
                f'{path}, row {labels["-"]}: the label "-" may be a class or a blank. List the '
                "classes, as in --classes=+,-."
            )


def _without_masks(namesakes: list[Path], root: Path) -> list[Path]:
    return [file for file in namesakes if not is_marked(file, root, surely=True)] or namesakes


def _refuse_rows_of_folders(path: Path, locator: Locator) -> None:
    """Refuses a table whose rows are patients or breasts, if it is one."""
    for _, reading in readings(path):
        rows = [cells for _, cells in islice(reading, 1, _SAMPLED_ROWS)]
        if any(names_an_image(cell) for cells in rows for cell in cells):
            return
        columns = [set(column) for column in islice(zip_longest(*rows, fillvalue=""), 50)]
        matches = (files for column in columns for files in locator.find_all(sorted(column)))
        if not any(len(files) == 1 for files in matches):
            for column in columns:
                names = sorted(
                    c for c in column if locator.images_under(c) and plain(c) not in USUAL
                )
                if 2 * len(names) > max(len(column), len(rows) / 4):
                    raise OncofedError(
                        f'{path}: its rows name folders or patients, and not images: "{names[0]}" '
                        f"has {counted(locator.images_under(names[0]), 'image')}. A label for a "
                        "patient or a breast need not hold for each of those. Write a table with "
                        "one row for each image, and the columns path, label and patient."
                    )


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
        cause = f'"{name}" could be {some_of(files, 2, " or ")}. Give its folder and extension'
        cause += ", or put the table in the one folder that you mean."
    elif overflows:
        cause = "it has more cells than the header. Put quotation marks around text with commas."
    elif "site" in values and is_blank(values["site"]):
        cause = f'"{name}" has no site. Fill it in, or pass --site-column none.'
    elif not is_blank(split) and split not in SPLIT_NAMES:
        cause = (
            f'the split "{values["split"]}" is not train, validation or test. '
            "Correct it, or pass --split-column none."
        )
    if cause:
        source.unusable_rows.append(Problem(where, cause))
        return
    label, patient, site = values.get("label", ""), values.get("patient"), values.get("site")
    source.entries.append(Entry(files[0], label, patient, site, SPLIT_NAMES.get(split), number))


def _remarks(rows: list[Row], matches: list[list[Path]], roles: dict[str, int]) -> set[int]:
    """Finds the rows, such as totals and comments, that do not claim to be a labelled image."""
    remarks = set()
    for (number, cells), files in zip(rows, matches, strict=True):
        # A table whose labels are in --clinical has patients in their place.
        name, label = (cells[roles.get(r, roles.get("patient", 0))] for r in ("path", "label"))
        first = next(cell for cell in cells if cell)
        is_labelled = label and (name or plain(label) in USUAL) and not _SUMMARY.match(first)
        is_claim = is_labelled or names_an_image(name)
        if not files and (first.startswith("#") or not is_claim):
            remarks.add(number)
    return remarks

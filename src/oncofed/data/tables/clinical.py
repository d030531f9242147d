"""Joins a table of patients, given as --clinical, to the images of a DATA."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.base.wording import counted, did_you_mean, some_of, with_details
from oncofed.data.columns.cells import is_an_age
from oncofed.data.records import SPLIT_NAMES, Cells, Entry, Problem, Source, TableRow
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.labels import plain
from oncofed.data.sources.listing import holds_features, strip_extensions
from oncofed.data.sources.table import is_an_outcome
from oncofed.data.tables.categories import category_of
from oncofed.data.tables.clinical_rows import (
    ClinicalRow,
    ClinicalRows,
    Match,
    is_unique,
    patient_key,
)
from oncofed.data.tables.columns import columns_for, has_column, roles_in
from oncofed.data.tables.sheet import column_key, read_sheet
from oncofed.data.tables.values import is_blank, value_of

_ROLES = ("label", "site", "split")
_OF_A_PERSON = ("sex", "gender", "race", "ethnicity")
_OF_ANOTHER_SITE = (
    "--clinical has the patient of {} only under another site. Write each site as DATA does, or "
    "rename that column if it names no hospital."
)
_OF_OTHER_FILES = (
    "--clinical has no row for {}, though it has rows on the same patient's other files, samples "
    "or sides. If those hold for the whole patient, remove the column that names them."
)


class ClinicalTable:
    """The table given as --clinical, with its rows indexed by patient."""

    def __init__(self, settings: SourceSettings) -> None:
        assert settings.clinical
        self.path, self._settings = Path(settings.clinical), settings
        if settings.ignores("patient") and not settings.patient_pattern:
            raise OncofedError("--clinical joins by patient. Leave out --patient-column none.")
        sheet = read_sheet(self.path, lambda cells: bool(columns_for(cells, "patient", settings)))
        if sheet is None:
            raise OncofedError(
                f"--clinical {self.path} has no column of patients to join by. Head it "
                '"patient", or name it with --patient-column NAME.'
            )
        patient = roles_in(self.path, sheet, ["patient"], settings)["patient"]
        self._sheet, self._cells = sheet, dict(sheet.rows)
        self.patient_column = sheet.header[patient]
        self._rows = ClinicalRows(sheet, patient, settings)
        self.patients = {row.person: row.patient for row in self._rows.rows}  # as they are written
        roles = [c for role in ("site", "split") for c in columns_for(sheet.header, role, settings)]
        self._of_the_patient = {  # the columns that hold for each of a patient's files
            name
            for column, name in enumerate(sheet.header)
            if column in (patient, *roles) or column_key(name) in _OF_A_PERSON or is_an_age(name)
        }

    def has(self, role: str) -> bool:
        """Says whether the table has the column named for that role, or else a usual one."""
        return bool(columns_for(self._sheet.header, role, self._settings))

    def settings_for_data(self, *, labels: bool) -> SourceSettings:
        """Returns settings for DATA that skip this table's columns. labels: this table has them."""
        flagged = [r for r in _ROLES if getattr(self._settings, f"{r}_column") and self.has(r)]
        roles = {*flagged, "label"} if labels else flagged
        return self._settings.model_copy(update={f"{role}_column": "none" for role in roles})

    def lacks_labels(self, data: Path) -> OncofedError:
        name, header = self._settings.label_column, self._sheet.header
        flag = self._settings.flag_of("label")
        what = f'a column "{name}" ({flag})' if name else "labels"
        return OncofedError(
            f"Neither {data} nor {self.path} has {what}. Name one of {some_of(header, 15)} with "
            f"{flag}.{did_you_mean(name or '', header)}"
        )

    def join(self, source: Source, *, labels: bool) -> None:
        """Gives each image its patient's cells, and any label, site and split that DATA lacks."""
        settings, columns = self._settings, self._columns_for(source, labels=labels)
        listed, source.entries = source.entries, []
        matches = [(e, self._rows.match(source.path, e, source.cells_of(e.path))) for e in listed]
        if labels:
            self._refuse_joining_nothing(source.path, matches)
        _refuse_two_folders(source.path, matches)
        _refuse_two_encoders(source.path, matches)
        disputed = set[str]()
        for entry, match in matches:
            cells, rows = source.cells_of(entry.path), self._cells_for(match)
            disputed.update(name for row in rows for name in _disputed(cells, row))
            source.rows[entry.path] = [_merged_row(cells, row) for row in rows]
            fitting = match.of_image or match.of_patient
            values = {
                role: self._values(cells, match.of_image if role == "label" else fitting, name)
                for role, name in columns.items()
            }
            where = f"{self.path}, row {fitting[0].number}" if fitting else str(entry.path)
            outcomes = [v for v in values.get("label", []) if is_an_outcome(v, settings)]
            values = {role: [v for v in texts if not is_blank(v)] for role, texts in values.items()}
            values["label"] = outcomes
            if labels and not outcomes:
                source.without_outcome.append(entry.path)
                if not (_of_two_sites(fitting) or _why_unusable(entry, values, columns)):
                    source.unlabelled.append(_filled(entry, match.patient, values))
            elif cause := _of_two_sites(fitting) or _why_unusable(entry, values, columns):
                source.unusable_rows.append(Problem(where, cause))
            else:
                source.entries.append(_filled(entry, match.patient, values))
            source.clinical_rows |= {
                row.number: (row.patient, match.site)
                for row in match.of_image
                if not is_unique(row.patient)
            }
        joined = {row.person for _, match in matches for row in match.of_image or match.of_patient}
        source.columns |= {role: f"{name} (--clinical)" for role, name in columns.items()}
        source.tables = [*source.tables, self.path]
        source.clinical_only = {k: name for k, name in self.patients.items() if k not in joined}
        source.notes.append(f"--clinical joins {counted(len(joined), 'patient')}.")
        source.warnings += _warnings(matches, disputed)

    def with_cells(
        self, data: Path, listed: Sequence[tuple[Entry, Cells]]
    ) -> tuple[list[tuple[Entry, Cells]], list[str]]:
        """Adds its patient's cells to each image that needs no label, and returns any warnings."""
        source, joined = Source(data, ""), []
        matches = [(entry, self._rows.match(data, entry, cells)) for entry, cells in listed]
        if not any(match.of_patient for _, match in matches):
            self._refuse_joining_nothing(data, matches)
        for (entry, cells), (_, match) in zip(listed, matches, strict=True):
            if cause := _of_two_sites(rows := match.of_image or match.of_patient):
                raise OncofedError(f"{self.path}, row {rows[0].number}: {cause}")
            source.rows[entry.path] = [_merged_row(cells, row) for row in self._cells_for(match)]
            joined.append((replace(entry, patient=match.patient), source.cells_of(entry.path)))
        return joined, _warnings(matches, set())

    def _columns_for(self, source: Source, *, labels: bool) -> dict[str, str]:
        """Returns the heading of each role that this table fills."""
        settings, header = self._settings, self._sheet.header
        if (name := settings.patient_column) and not settings.ignores("patient"):
            known = [*header, source.columns.get("patient", "")]
            if column_key(name) not in map(column_key, known):
                raise OncofedError(
                    f'Neither {source.path} nor {self.path} has a column "{name}" '
                    f"(--patient-column).{did_you_mean(name, known)}"
                )
        lacking = [role for role in ("site", "split") if role not in source.columns]
        wanted = ["label"] * labels + list(filter(self.has, lacking))
        roles = roles_in(self.path, self._sheet, wanted, settings)
        return {role: header[column] for role, column in roles.items()}

    def _cells_for(self, match: Match) -> list[Cells]:
        """Returns the image's rows. Of rows about other files, it gets only such cells as age."""
        if match.of_image:
            return [row.cells for row in match.of_image]
        blank = dict.fromkeys(self._sheet.header, "")
        rows = [TableRow(blank) for _ in match.of_patient]
        for kept, row in zip(rows, match.of_patient, strict=True):
            kept.add(row.cells, self._of_the_patient)
        return [*rows] or [TableRow(blank)]

    def _values(self, of_data: Cells, rows: list[ClinicalRow], name: str) -> list[str]:
        """Returns what the two tables write in a column, with one spelling of each value."""
        cells = [cell for other, cell in of_data.items() if column_key(other) == column_key(name)]
        cells += [self._cells[row.number][self._sheet.header.index(name)] for row in rows]
        return list({value_of(cell): cell for cell in cells}.values())

    def _refuse_joining_nothing(self, data: Path, matches: list[tuple[Entry, Match]]) -> None:
        if not matches or any(match.of_image for _, match in matches):
            return
        if any(match.of_patient or match.is_at_another_site for _, match in matches):
            why = " ".join(_warnings(matches, set()))
            raise OncofedError(f"No row of {self.path} is about an image of {data}. {why}")
        names = [match.patient or entry.path.name for entry, match in matches]
        raise OncofedError(
            f"No patient of {data} ({some_of(names, 2)}) is under "
            f'"{self.patient_column}" in {self.path} ({some_of(list(self.patients.values()), 2)}). '
            "Write the IDs alike in both, or find them with --patient-column or --patient-pattern. "
            'A column that names the files must be headed "file" or "slide".'
        )


def refuse_shared_rows(sources: Sequence[Source], settings: SourceSettings) -> None:
    """Refuses a row of --clinical that joins two DATA, whose patients may only share an ID.

    `predict` reads each DATA by itself, and so cannot make this check.
    """
    for one, other in combinations(sources, 2):
        for number in sorted(one.clinical_rows.keys() & other.clinical_rows.keys()):
            patient, site = one.clinical_rows[number]
            if not site or site != other.clinical_rows[number][1]:
                raise OncofedError(
                    f"{settings.clinical}, row {number}: both {one.path} and {other.path} have a "
                    f'patient "{patient}", who may be two people. Give each a row, with a site '
                    "column that names its DATA; or, if they are one, list all files in one table."
                )


def warn_of_unjoined_patients(sources: Sequence[Source]) -> list[str]:
    """Warns of the patients of --clinical who are in no DATA."""
    names = [
        name
        for key, name in sources[0].clinical_only.items()
        if all(key in source.clinical_only for source in sources)
    ]
    message = f"--clinical has {counted(len(names), 'patient')} with no image to join."
    return [with_details(message, some_of(names, 10))] if names else []


def refuse_files_with_patients_table(paths: Sequence[Path], settings: SourceSettings) -> None:
    """Refuses a table of files and a table of their patients, if both are given as DATA."""
    tables = [path for path in paths if has_column(path, "patient", settings)]
    of_files = [path for path in tables if has_column(path, "path", settings)]
    if of_files and (of_patients := [path for path in tables if path not in of_files]):
        raise OncofedError(
            f"{of_files[0]} lists files, and {of_patients[0]} lists patients. To join them by "
            f"patient, give only the first as DATA, and add --clinical {of_patients[0]}"
        )


def _refuse_two_folders(data: Path, matches: list[tuple[Entry, Match]]) -> None:
    """Refuses a row that joins files both in its site's folder and outside it."""
    inside = {row.number for _, m in matches for row in m.of_image if row.site == m.site != ""}
    for entry, match in matches:
        for row in () if match.site else match.of_image:
            if row.number in inside and not is_unique(row.patient):
                raise OncofedError(
                    f'{data}: row {row.number} of --clinical is about a patient of "{row.site}", '
                    f"and also fits {entry.path}, which is outside that site's folder. Give that "
                    "file's patient a row, with its folder's name as the site."
                )


def _refuse_two_encoders(data: Path, matches: list[tuple[Entry, Match]]) -> None:
    """Refuses feature files of one name that join one row, unless a table lists each."""
    joins = [
        (entry.path, (strip_extensions(entry.path.name), match.of_image[0].number))
        for entry, match in matches
        if match.of_image and entry.row is None and holds_features(entry.path)
        if not _of_two_sites(match.of_image)
    ]
    for (_, number), alike in gather(joins, lambda join: join[1]).items():
        if len(alike) > 1:
            raise OncofedError(
                f"{data}: {alike[0][0]} and {alike[1][0]} both join row {number} of --clinical, "
                "and may be one slide's features from two encoders. Give the folder of one encoder "
                "as DATA; or, if they are different slides, list them in a table."
            )


def _of_two_sites(rows: list[ClinicalRow]) -> str | None:
    """Says why an image cannot join these rows, if they may be of two sites' patients."""
    sites = sorted({row.site for row in rows if row.site and not is_unique(row.patient)})
    if len(sites) < 2:
        return None
    return (
        f'both "{sites[0]}" and "{sites[1]}" have a patient "{rows[0].patient}", and DATA does not '
        f"say which is meant. Give DATA a site column, or name its folder after its site."
    )


def _merged_row(of_data: Cells, clinical: Cells) -> TableRow:
    """Merges a row of DATA with one of --clinical. Where both fill a column, DATA's cell wins."""
    row, filled = TableRow(), {column_key(name) for name, cell in of_data.items() if cell}
    taken = {name for name in clinical if column_key(name) not in filled}
    replaced = set(map(column_key, taken))
    row.add(of_data, [name for name in of_data if column_key(name) not in replaced])
    row.add(clinical, [name for name in clinical if name in taken])
    return row


def _disputed(of_data: Cells, clinical: Cells) -> Iterable[str]:
    filled = {column_key(name): cell for name, cell in of_data.items() if cell}
    for name, cell in clinical.items():
        other = filled.get(column_key(name))
        if cell and other and all(key(other) != key(cell) for key in (category_of, patient_key)):
            yield name


def _why_unusable(
    entry: Entry, values: dict[str, list[str]], columns: dict[str, str]
) -> str | None:
    for role, name in columns.items():
        if len(values[role]) > 1:
            both = some_of([f'"{value}"' for value in values[role]], 2, " and ")
            return f"this patient's {name} is both {both}. Keep one, or give each file its own row."
    if "site" in columns and not (values["site"] or entry.site):
        return "its patient has no site in --clinical. Fill it in, or pass --site-column none."
    if unknown := [split for split in values.get("split", []) if plain(split) not in SPLIT_NAMES]:
        return (
            f'the split "{unknown[0]}" is not train, validation or test. '
            "Correct it, or pass --split-column none."
        )
    return None


def _filled(entry: Entry, patient: str | None, values: dict[str, list[str]]) -> Entry:
    by_role = {role: cells[0] for role, cells in values.items() if cells}
    return replace(
        entry,
        class_name=by_role.get("label", entry.class_name),
        patient=patient,
        site=by_role.get("site", entry.site),
        split=SPLIT_NAMES[plain(by_role["split"])] if "split" in by_role else entry.split,
    )


def _warnings(matches: list[tuple[Entry, Match]], disputed: set[str]) -> list[str]:
    unjoined: dict[str, list[str]] = {}  # image names, by message; {} stands for their count
    for entry, match in matches:
        name = match.patient or entry.path.name
        if match.is_at_another_site:
            message = _OF_ANOTHER_SITE
        elif not match.of_patient:
            message = "--clinical has no row for the patient of {}."
        elif not match.of_image:
            name, message = entry.path.name, _OF_OTHER_FILES
        else:
            continue
        unjoined.setdefault(message, []).append(name)
    warnings = [
        with_details(
            message.format(counted(len(names), "image")), some_of(list(dict.fromkeys(names)), 10)
        )
        for message, names in unjoined.items()
    ]
    if disputed:
        warnings.append(
            f"--clinical and DATA disagree under {some_of(sorted(disputed))}. Where a subgroup or "
            "a covariate reads that column, DATA's cell is used."
        )
    return warnings

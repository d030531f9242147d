"""Joins a table of patients, given as --clinical, to the images of a DATA."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.wording import counted, did_you_mean, some_of, with_details
from oncofed.data.records import SPLIT_NAMES, Cells, Entry, Problem, Source, TableRow
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.columns import columns_for, has_column, roles_in
from oncofed.data.sources.labels import plain
from oncofed.data.sources.listing import without_ending
from oncofed.data.sources.patients import in_barcode, patient_as_written, spelt_plainly
from oncofed.data.sources.sheet import heading, read_sheet
from oncofed.data.sources.table import is_an_outcome
from oncofed.data.sources.values import is_blank, value_of

_ROLES = ("label", "site", "split")


class ClinicalTable:
    """The rows of a second table, by patient."""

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
        self._sheet, self._blank_row = sheet, TableRow(dict.fromkeys(sheet.header, ""))
        patient = roles_in(self.path, sheet, ["patient"], settings)["patient"]
        files = columns_for(sheet.header, "path", SourceSettings())[:1]
        self.patient_column = sheet.header[patient]
        self._cells = dict(sheet.rows)
        self._rows: dict[str, list[int]] = defaultdict(list)  # their numbers, by patient
        self._rows_of_file: dict[str, list[int]] = defaultdict(list)
        self.patients: dict[str, str] = {}  # as they are written here
        self._patient_in: dict[int, str] = {}
        for number, cells in sheet.rows:
            if any(cells[len(sheet.header) :]):
                raise OncofedError(
                    f"{self.path}, row {number}: it has more cells than the header. Put quotation "
                    "marks around text with commas."
                )
            if heading(key := _key(cells[patient])) and not cells[0].startswith("#"):
                self._rows[key].append(number)
                self._patient_in[number] = key
                self.patients.setdefault(key, cells[patient])
                for column in files:
                    name = without_ending(cells[column].replace("\\", "/").split("/")[-1])
                    self._rows_of_file[plain(name)].append(number)

    def has(self, role: str) -> bool:
        """Whether it has the column that is named for that role, or else a usual one."""
        return bool(columns_for(self._sheet.header, role, self._settings))

    def settings_for_data(self, *, labels: bool) -> SourceSettings:
        """How to read DATA, which need not have the columns that are here. labels: are here."""
        named = [r for r in _ROLES if getattr(self._settings, f"{r}_column") and self.has(r)]
        roles = {*named, "label"} if labels else named
        return self._settings.model_copy(update={f"{role}_column": "none" for role in roles})

    def lacks_labels(self, data: Path) -> OncofedError:
        name, header = self._settings.label_column, self._sheet.header
        what = f'a column "{name}" (--label-column)' if name else "labels"
        return OncofedError(
            f"Neither {data} nor {self.path} has {what}. Name one of {some_of(header, 15)} with "
            f"--label-column.{did_you_mean(name or '', header)}"
        )

    def join(self, source: Source, *, labels: bool) -> None:
        """Gives each image its patient's cells, and any label, site and split that DATA lacks."""
        settings, columns = self._settings, self._columns_for(source, labels=labels)
        listed, source.entries = source.entries, []
        joined, unjoined, disputed = set[str](), list[str](), set[str]()
        for entry in listed:
            patient, numbers = self._rows_for(entry)
            own = source.cells_of(entry.path)
            if numbers:
                joined.add(self._patient_in[numbers[0]])
                rows = [self._row(number) for number in numbers]
                disputed.update(name for row in rows for name in _disputed(own, row))
            else:
                unjoined.append(patient or entry.path.name)
                rows = [self._blank_row]
            source.rows[entry.path] = [_beside(own, row) for row in rows]
            values = {role: self._values(own, numbers, name) for role, name in columns.items()}
            where = f"{self.path}, row {numbers[0]}" if numbers else str(entry.path)
            outcomes = [v for v in values.get("label", []) if is_an_outcome(v, settings)]
            values = {role: [v for v in held if not is_blank(v)] for role, held in values.items()}
            if labels and not outcomes:
                source.without_outcome.append(entry.path)
            elif cause := _fault(entry, values | {"label": outcomes}, columns):
                source.unusable_rows.append(Problem(where, cause))
            else:
                source.entries.append(_filled(entry, patient, values | {"label": outcomes}))
        if listed and not joined and labels:
            raise self._joins_nobody(source.path, unjoined)
        source.columns |= {role: f"{name} (--clinical)" for role, name in columns.items()}
        source.tables = [*source.tables, self.path]
        source.clinical_only = {k: name for k, name in self.patients.items() if k not in joined}
        source.notes.append(f"--clinical joins {counted(len(joined), 'patient')}.")
        source.warnings += _warnings(unjoined, disputed)

    def with_cells(
        self, data: Path, listed: Sequence[tuple[Entry, Cells]]
    ) -> tuple[list[tuple[Entry, Cells]], list[str]]:
        """Images that need no labels, each with its patient's cells; and any warnings."""
        source = Source(data, "", [entry for entry, _ in listed])
        found, unjoined = list[tuple[Entry, Cells]](), list[str]()
        for entry, own in listed:
            patient, numbers = self._rows_for(entry)
            unjoined += [] if numbers else [patient or entry.path.name]
            rows = [self._row(number) for number in numbers] or [self._blank_row]
            source.rows[entry.path] = [_beside(own, row) for row in rows]
            found.append((replace(entry, patient=patient), source.cells_of(entry.path)))
        if listed and len(unjoined) == len(listed):
            raise self._joins_nobody(data, unjoined)
        return found, _warnings(unjoined, set())

    def _columns_for(self, source: Source, *, labels: bool) -> dict[str, str]:
        """The heading of each role that this table fills."""
        settings, header = self._settings, self._sheet.header
        if (name := settings.patient_column) and not settings.ignores("patient"):
            known = [*header, source.columns.get("patient", "")]
            if heading(name) not in map(heading, known):
                raise OncofedError(
                    f'Neither {source.path} nor {self.path} has a column "{name}" '
                    f"(--patient-column).{did_you_mean(name, known)}"
                )
        lacking = [role for role in ("site", "split") if role not in source.columns]
        wanted = ["label"] * labels + list(filter(self.has, lacking))
        roles = roles_in(self.path, self._sheet, wanted, settings)
        return {role: header[column] for role, column in roles.items()}

    def _rows_for(self, entry: Entry) -> tuple[str | None, list[int]]:
        """The image's patient, and the rows that are about it: its own if it has any."""
        name = without_ending(entry.path.name)
        of_file = self._rows_of_file.get(plain(name), [])
        if not (patient := patient_as_written(entry, None, self._settings)):
            keys = {self._patient_in[number] for number in of_file} or {
                key for text in (name, entry.path.parent.name) if (key := _key(text)) in self._rows
            }
            patient = self.patients[min(keys)] if len(keys) == 1 else None
        numbers = self._rows.get(_key(patient or ""), [])
        return patient, [number for number in numbers if number in of_file] or numbers

    def _row(self, number: int) -> TableRow:
        return self._sheet.row(number, self._cells[number])

    def _values(self, own: Cells, numbers: list[int], name: str) -> list[str]:
        """What the two tables write in a column, with one spelling of each value."""
        cells = [cell for other, cell in own.items() if heading(other) == heading(name)]
        cells += [self._cells[number][self._sheet.header.index(name)] for number in numbers]
        return list({value_of(cell): cell for cell in cells}.values())

    def _joins_nobody(self, data: Path, unjoined: list[str]) -> OncofedError:
        return OncofedError(
            f"No patient of {data} ({some_of(unjoined, 2)}) is under "
            f'"{self.patient_column}" in {self.path} ({some_of(list(self.patients.values()), 2)}). '
            "Write the IDs alike in both, or find them with --patient-column or --patient-pattern."
        )


def tell_of_unjoined(sources: Sequence[Source]) -> list[str]:
    """A warning of the patients of --clinical who are in no DATA."""
    names = [
        name
        for key, name in sources[0].clinical_only.items()
        if all(key in source.clinical_only for source in sources)
    ]
    message = f"--clinical has {counted(len(names), 'patient')} with no image to join."
    return [with_details(message, some_of(names, 10))] if names else []


def refuse_a_pair(paths: Sequence[Path], settings: SourceSettings) -> None:
    """Refuses a table of files and a table of their patients, if both are given as DATA."""
    tables = [path for path in paths if has_column(path, "patient", settings)]
    of_files = [path for path in tables if has_column(path, "path", settings)]
    if of_files and (of_patients := [path for path in tables if path not in of_files]):
        raise OncofedError(
            f"{of_files[0]} lists files, and {of_patients[0]} lists patients. To join them by "
            f"patient, give only the first as DATA, and add --clinical {of_patients[0]}"
        )


def _key(patient: str) -> str:
    return spelt_plainly(in_barcode(patient) or patient) or ""


def _beside(own: Cells, clinical: Cells) -> TableRow:
    """One row with the cells of both. Where both fill a column, DATA's cell counts."""
    row, filled = TableRow(), {heading(name) for name, cell in own.items() if cell}
    taken = {name for name in clinical if heading(name) not in filled}
    replaced = set(map(heading, taken))
    row.add(own, [name for name in own if heading(name) not in replaced])
    row.add(clinical, [name for name in clinical if name in taken])
    return row


def _disputed(own: Cells, clinical: Cells) -> Iterable[str]:
    ours = {heading(name): cell for name, cell in own.items() if cell}
    for name, cell in clinical.items():
        other = ours.get(heading(name))
        if cell and other and value_of(other) != value_of(cell) and _key(other) != _key(cell):
            yield name


def _fault(entry: Entry, values: dict[str, list[str]], columns: dict[str, str]) -> str | None:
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
    given = {role: held[0] for role, held in values.items() if held}
    return replace(
        entry,
        class_name=given.get("label", entry.class_name),
        patient=patient,
        site=given.get("site", entry.site),
        split=SPLIT_NAMES[plain(given["split"])] if "split" in given else entry.split,
    )


def _warnings(unjoined: list[str], disputed: set[str]) -> list[str]:
    warnings = []
    if unjoined:
        message = f"--clinical has no row for the patient of {counted(len(unjoined), 'image')}."
        warnings.append(with_details(message, some_of(list(dict.fromkeys(unjoined)), 10)))
    if disputed:
        warnings.append(
            f"--clinical and DATA disagree under {some_of(sorted(disputed))}. Where a subgroup or "
            "a covariate reads that column, DATA's cell is used."
        )
    return warnings

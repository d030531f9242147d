"""Works out what kind of DATA a path is, and lists it."""

from dataclasses import replace
from pathlib import Path

from oncofed.base.errors import NoLabelsError, OncofedError
from oncofed.base.wording import counted, did_you_mean, some_of, with_details
from oncofed.data.records import Entry, Source
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.folder_tables import likely_tables, read_tables
from oncofed.data.sources.folders import CLASS_FOLDERS, read_class_folders
from oncofed.data.sources.labels import is_class_name
from oncofed.data.sources.layouts import read_known_layout, read_published_table
from oncofed.data.sources.listing import Listing, list_folder, names_an_image
from oncofed.data.sources.locate import Locator
from oncofed.data.sources.pipelines import SLIDE_LIST
from oncofed.data.sources.table import is_an_outcome, read_table, unread_features
from oncofed.data.tables.clinical import ClinicalTable, refuse_files_with_patients_table
from oncofed.data.tables.columns import NoHeaderError, has_column

_WHAT_DATA_IS = (
    "DATA is a folder with one folder of images per class (such as benign/ and malignant/), "
    "a table with path and label columns, or a public data set as downloaded."
)


def read_source(path: Path, settings: SourceSettings) -> Source:
    source = _read_with_clinical(path, settings) if settings.clinical else _read(path, settings)
    blanks = {n for n in {e.class_name for e in source.entries} if not is_an_outcome(n, settings)}
    source.without_outcome += [e.path for e in source.entries if e.class_name in blanks]
    source.unlabelled += [entry for entry in source.entries if entry.class_name in blanks]
    source.entries = [entry for entry in source.entries if entry.class_name not in blanks]
    if not source.entries:
        problems = source.unusable_rows + source.rows_without_file
        why = source.hint or _WHAT_DATA_IS
        if source.without_outcome:
            flag = settings.flag_of("label")
            why = f"Every label is blank. Fill them in, or choose another {flag}."
        why = f"The first problem: {problems[0]}" if problems else why
        raise NoLabelsError(f"No labelled images were found in {path}. {why}")
    for role in ("patient", "site", "split"):
        if settings.ignores(role):
            for entries in (source.entries, source.unlabelled):
                entries[:] = [replace(entry, **{role: None}) for entry in entries]  # type: ignore[arg-type]
    return source


def _read_with_clinical(path: Path, settings: SourceSettings) -> Source:
    """Reads DATA and joins --clinical to it.

    The labels are those of --label-column in either table, or else DATA's own if it has any.
    """
    table = ClinicalTable(settings)
    if not (settings.label_column and table.has("label")):
        try:
            source = _read(path, table.settings_for_data(labels=False))
        except NoHeaderError:
            if not table.has("label"):
                if path.is_dir() or has_column(path, "path", settings):
                    raise table.lacks_labels(path) from None
                raise
        else:
            classes = {entry.class_name for entry in source.entries}
            if source.layout != CLASS_FOLDERS or (
                not settings.label_column
                and (
                    any(is_class_name(name, settings) for name in classes)
                    or (len(classes) > 1 and not table.has("label"))
                )
            ):
                table.join(source, labels=False)
                return source
            if not table.has("label"):
                raise table.lacks_labels(path)
    source = _read(path, table.settings_for_data(labels=True))
    if source.layout == CLASS_FOLDERS:  # The folders are not classes, so every file is an example.
        source.entries += [Entry(file, "") for file in source.files_without_row]
        source.layout, source.files_without_row, source.hint = "a folder of files", [], ""
    source.meanings = {}
    table.join(source, labels=True)
    return source


def _read(path: Path, settings: SourceSettings) -> Source:
    if path.is_dir():
        listing = list_folder(path)
        listing.tables = [table for table in listing.tables if str(table) != settings.clinical]
        return _read_folder(listing, settings)
    if not path.is_file():
        siblings = [p.name for p in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = did_you_mean(path.name, siblings) or " Check the path."
        raise OncofedError(f"{path} does not exist.{hint}")
    if names_an_image(path.name):
        raise OncofedError(f"{path} is a single image. {_WHAT_DATA_IS}")
    if path.suffix.lower() in (".safetensors", ".onnx"):
        raise OncofedError(
            f"{path} is a model, which `oncofed predict` and `evaluate` use. {_WHAT_DATA_IS}"
        )
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        raise OncofedError(f"{path} is an archive. Unpack it, and give the folder.")
    return _read_table_or_layout(path, settings)


def _read_table_or_layout(path: Path, settings: SourceSettings) -> Source:
    if not settings.names_a_column:
        return read_published_table(path, settings) or read_table(path, settings)
    try:
        source = read_table(path, settings)
    except OncofedError:
        if published := read_published_table(path, settings):
            return published
        raise
    return (source.rows_without_file and read_published_table(path, settings)) or source


def _read_folder(listing: Listing, settings: SourceSettings) -> Source:
    source = None if settings.names_a_column else read_known_layout(listing, settings)
    try:
        source = source or _read_any_folder(listing, settings)
    except OncofedError:
        if not (source := read_known_layout(listing, settings)):
            raise
    if settings.names_a_column and (source.rows_without_file or not source.columns):
        source = read_known_layout(listing, settings) or source
        if not (source.columns or settings.clinical):  # they may be meant for another DATA
            source.warnings.append("no table was read here, so the --…-column flags do not apply.")
    source.ignored, source.tables = listing.others, listing.tables
    if passed_over := listing.by_products:
        what = "thumbnails, masks, positions or second copies of the slides' features"
        note = f"{counted(len(passed_over), 'file is', 'files are')} passed over as {what}."
        source.notes.append(with_details(note, some_of(passed_over, 3)))
    if source.layout == CLASS_FOLDERS and (
        unread := Locator(listing.root, listing).features_beside(listing.images)
    ):
        source.warnings.append(unread_features(unread))
    if repeats := listing.repeats:
        source.warnings.append(
            with_details(
                f"{counted(len(repeats), 'link leads', 'links lead')} to folders that are read "
                "under another name. To read a folder through a link, move it out of DATA.",
                some_of(repeats, 3),
            )
        )
    return source


def _read_any_folder(listing: Listing, settings: SourceSettings) -> Source:
    source = read_class_folders(listing, settings)
    classes = {entry.class_name for entry in source.entries}
    candidates = likely_tables(listing)
    # Folders such as images/, or one per patient, are not classes if a table explains them.
    if settings.names_a_column or not any(is_class_name(name, settings) for name in classes):
        needed = settings.names_a_column or len(classes) < 2
        try:
            if from_tables := read_tables(candidates, listing, settings, needed=needed):
                return from_tables
        except NoHeaderError:
            refuse_files_with_patients_table(candidates, settings)
            raise
    if unused := [t for t in listing.tables if t.suffix.lower() != ".txt" and t.name != SLIDE_LIST]:
        names = some_of(["/".join(listing.parts(table)) for table in unused])
        remedy = "To take labels and patients from a table, give that file as DATA."
        source.hint = f"{source.hint} It also holds {names}. {remedy}".strip()
        if set(unused) & set(candidates):
            source.warnings.append(
                with_details(
                    "labels come from the folders' names, and "
                    f"{counted(len(unused), 'table is', 'tables are')} not read. {remedy}",
                    names,
                )
            )
    return source

"""Works out what kind of DATA a path is, and lists it."""

from dataclasses import replace
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.wording import did_you_mean, some_of
from oncofed.data.records import Source
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.columns import NoHeaderError
from oncofed.data.sources.folders import read_class_folders
from oncofed.data.sources.labels import is_class_name
from oncofed.data.sources.layouts import read_known_layout, read_published_table
from oncofed.data.sources.listing import IMAGE_SUFFIXES, Listing, list_folder
from oncofed.data.sources.table import read_table

_WHAT_DATA_IS = (
    "DATA is a folder with one folder of images per class (such as benign/ and malignant/), "
    "a table with path and label columns, or a public data set as downloaded."
)


def read_source(path: Path, settings: SourceSettings) -> Source:
    if path.is_dir():
        listing = list_folder(path)
        source = _read_folder(listing, settings)
        if settings.names_a_column and not source.columns:  # it may be meant for another DATA
            source = read_known_layout(listing) or source
            source.warnings.append("no table was read here, so the --…-column flags do not apply.")
    elif not path.is_file():
        siblings = [p.name for p in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = did_you_mean(path.name, siblings) or " Check the path."
        raise OncofedError(f"{path} does not exist.{hint}")
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        raise OncofedError(f"{path} is a single image. {_WHAT_DATA_IS}")
    elif path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        raise OncofedError(f"{path} is an archive. Unpack it, and give the folder.")
    else:
        published = not settings.names_a_column and read_published_table(path)
        source = published or read_table(path, settings)
    if not source.entries:
        problems = source.unusable_rows + source.rows_without_file
        why = f"The first problem: {problems[0]}" if problems else _WHAT_DATA_IS
        raise OncofedError(f"No labelled images were found in {path}. {why}")
    for role in ("patient", "site", "split"):
        if settings.ignores(role):
            source.entries = [replace(entry, **{role: None}) for entry in source.entries]  # type: ignore[arg-type]
    return source


def _read_folder(listing: Listing, settings: SourceSettings) -> Source:
    source = None if settings.names_a_column else read_known_layout(listing)
    if source is None:
        source = read_class_folders(listing, settings)
        classes = {entry.class_name for entry in source.entries}
        beside = [table for table in listing.tables if table.parent == listing.root]
        # Folders such as images/, or one per patient, are not classes if a table explains them.
        if settings.names_a_column or not any(is_class_name(name, settings) for name in classes):
            needed = settings.names_a_column or len(classes) < 2
            source = _table_among(beside, listing, settings, needed=needed) or source
        unused = [table.name for table in beside if table.suffix.lower() != ".txt"]
        if unused and not source.columns:
            source.warnings.append(
                f"labels come from the folders' names, and {some_of(unused)} is not read. To take "
                "labels and patients from a table, give that file as DATA."
            )
    source.ignored = listing.others
    return source


def _table_among(
    paths: list[Path], listing: Listing, settings: SourceSettings, *, needed: bool
) -> Source | None:
    tables, refusals = [], []
    for path in paths:
        try:
            tables.append(read_table(path, settings, listing))
        except OncofedError as refusal:
            if path.suffix.lower() == ".txt":  # most likely a README
                continue
            if not isinstance(refusal, NoHeaderError):
                raise
            refusals.append(refusal)
    if len(tables) > 1:
        raise OncofedError(
            f"{listing.root} holds several label tables "
            f"({some_of([table.path.name for table in tables])}). Give the right one as DATA."
        )
    if not tables and refusals and needed:
        raise refusals[0]
    return tables[0] if tables else None

"""Works out what kind of DATA a path is, and lists it."""

import re
from dataclasses import replace
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.wording import counted, did_you_mean, some_of
from oncofed.data.records import SPLIT_NAMES, Source, Split
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.columns import NoHeaderError
from oncofed.data.sources.folders import read_class_folders
from oncofed.data.sources.labels import is_class_name, plain
from oncofed.data.sources.layouts import read_known_layout, read_published_table
from oncofed.data.sources.listing import IMAGE_SUFFIXES, Listing, list_folder
from oncofed.data.sources.sheet import heading
from oncofed.data.sources.table import read_table

_WHAT_DATA_IS = (
    "DATA is a folder with one folder of images per class (such as benign/ and malignant/), "
    "a table with path and label columns, or a public data set as downloaded."
)


def read_source(path: Path, settings: SourceSettings) -> Source:
    if path.is_dir():
        source = _read_folder(list_folder(path), settings)
    elif not path.is_file():
        siblings = [p.name for p in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = did_you_mean(path.name, siblings) or " Check the path."
        raise OncofedError(f"{path} does not exist.{hint}")
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        raise OncofedError(f"{path} is a single image. {_WHAT_DATA_IS}")
    elif path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        raise OncofedError(f"{path} is an archive. Unpack it, and give the folder.")
    else:
        source = _read_table_or_layout(path, settings)
    if not source.entries:
        problems = source.unusable_rows + source.rows_without_file
        why = f"The first problem: {problems[0]}" if problems else source.hint or _WHAT_DATA_IS
        raise OncofedError(f"No labelled images were found in {path}. {why}")
    for role in ("patient", "site", "split"):
        if settings.ignores(role):
            source.entries = [replace(entry, **{role: None}) for entry in source.entries]  # type: ignore[arg-type]
    return source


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
        if not source.columns:  # they may be meant for another DATA
            source.warnings.append("no table was read here, so the --…-column flags do not apply.")
    source.ignored, source.tables = listing.others, listing.tables
    if repeats := listing.repeats:
        source.warnings.append(
            f"{counted(len(repeats), 'link')}, such as {repeats[0]}, lead to folders that are read "
            "under another name. To read a folder through a link, move it out of DATA."
        )
    return source


def _read_any_folder(listing: Listing, settings: SourceSettings) -> Source:
    source = read_class_folders(listing, settings)
    classes = {entry.class_name for entry in source.entries}
    near = [t for t in listing.tables if t.parent == listing.root or _split_of(t, listing)]
    near = [table for table in near if "submission" not in table.name.lower()]  # a contest's form
    # Folders such as images/, or one per patient, are not classes if a table explains them.
    if settings.names_a_column or not any(is_class_name(name, settings) for name in classes):
        needed = settings.names_a_column or len(classes) < 2
        if of_tables := _read_tables(near, listing, settings, needed=needed):
            return of_tables
    if unused := [table for table in listing.tables if table.suffix.lower() != ".txt"]:
        names = some_of(["/".join(listing.parts(table)) for table in unused])
        cure = "To take labels and patients from a table, give that file as DATA."
        source.hint = f"{source.hint} It also holds {names}. {cure}".strip()
        if set(unused) & set(near):
            source.warnings.append(
                f"labels come from the folders' names, and {names} is not read. {cure}"
            )
    return source


def _read_tables(
    paths: list[Path], listing: Listing, settings: SourceSettings, *, needed: bool
) -> Source | None:
    """The folder's one label table, or its table for each split."""
    tables, refusals = [], []
    for path in paths:
        try:
            split = _split_of(path, listing) if len(paths) > 1 else None
            tables.append(read_table(path, settings, _images_of(path, split, listing)))
        except OncofedError as refusal:
            if path.suffix.lower() == ".txt":  # most likely a README
                continue
            if not isinstance(refusal, NoHeaderError):
                raise
            refusals.append(refusal)
    if not tables and refusals and needed:
        raise refusals[0]
    at_the_top = [table for table in tables if table.path.parent == listing.root]
    if len(at_the_top) == 1 and (len(tables) == 1 or not _split_of(at_the_top[0].path, listing)):
        (source,) = at_the_top
        below = set(_images_of(source.path, _split_of(source.path, listing), listing).images)
        unnamed = set(listing.images) - below - {entry.path for entry in source.entries}
        return replace(source, files_without_row=sorted(unnamed | set(source.files_without_row)))
    splits = [_split_of(table.path, listing) for table in tables]
    if None in splits or len(set(splits)) < len(splits):
        names = some_of(["/".join(listing.parts(table.path)) for table in tables])
        raise OncofedError(
            f"{listing.root} holds several label tables ({names}). Give the right one as DATA."
        )
    if not tables:
        return None
    source = _joined(tables, splits, listing)
    source.warnings += [f"a table is not read. {refusal}" for refusal in refusals]
    return source


def _images_of(table: Path, split: Split | None, listing: Listing) -> Listing:
    """The images that a table's bare names may mean: its split's, or those below it, or all."""
    below = [image for image in listing.images if image.is_relative_to(table.parent)]
    if not below:
        return Listing(listing.root, listing.images)
    folders = {image.parent for image in below} if split else set()
    own = {f for f in folders if split in map(_split_in, f.parts[len(table.parent.parts) :])}
    return Listing(table.parent, [image for image in below if not own or image.parent in own])


def _split_of(table: Path, listing: Listing) -> Split | None:
    """The split that a table is of, as in train/labels.csv or train_labels.csv."""
    folders = listing.parts(table)[:-1]
    return next(filter(None, map(_split_in, (*folders[-1:], table.stem))), None)


def _split_in(name: str) -> Split | None:
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name)
    return next(filter(None, (SPLIT_NAMES.get(plain(word)) for word in words)), None)


def _joined(tables: list[Source], splits: list[Split | None], listing: Listing) -> Source:
    source = Source(listing.root, "a label table for each split", columns=tables[0].columns)
    unnamed, headings = set(listing.images), dict[str, str]()
    for table, split in zip(tables, splits, strict=True):
        given = split if len(tables) > 1 else None
        source.entries += [replace(e, split=e.split or given, row=None) for e in table.entries]
        source.unusable_rows += table.unusable_rows
        source.rows_without_file += table.rows_without_file
        source.notes += table.notes
        for name, cells in table.identifiers.items():
            source.identifiers.setdefault(headings.setdefault(heading(name), name), {}).update(
                cells
            )
        unnamed -= {entry.path for entry in table.entries}
    source.files_without_row = sorted(unnamed)
    return source

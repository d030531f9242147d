"""Finds a folder's own label table, or its table for each split, and reads them as one."""

import re
from dataclasses import replace
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.wording import some_of, with_details
from oncofed.data.records import SPLIT_NAMES, Source, Split
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.labels import plain
from oncofed.data.sources.listing import Listing
from oncofed.data.sources.pipelines import SLIDE_LIST
from oncofed.data.sources.table import read_table
from oncofed.data.tables.columns import NoHeaderError
from oncofed.data.tables.sheet import column_key


def likely_tables(listing: Listing) -> list[Path]:
    """Returns the tables at the top or named for a split, except a contest's submission form."""
    near = [t for t in listing.tables if t.parent == listing.root or _split_of(t, listing)]
    return [t for t in near if "submission" not in t.name.lower() and t.name != SLIDE_LIST]


def read_tables(
    paths: list[Path], listing: Listing, settings: SourceSettings, *, needed: bool
) -> Source | None:
    """Reads the folder's one label table, or its table for each split."""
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
        unnamed -= set(source.without_outcome)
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
    source.warnings += [
        with_details("a table is not read, since it lacks a path or a label column.", refusal)
        for refusal in refusals
    ]
    return source


def _images_of(table: Path, split: Split | None, listing: Listing) -> Listing:
    """Lists the images that a table's bare names may mean: its split's, those below it, or all."""
    below = [image for image in listing.images if image.is_relative_to(table.parent)]
    if not below:
        return listing
    folders = {image.parent for image in below} if split else set()
    of_split = {f for f in folders if split in map(_split_in, f.parts[len(table.parent.parts) :])}
    images = [image for image in below if not of_split or image.parent in of_split]
    return replace(listing, root=table.parent, images=images)


def _split_of(table: Path, listing: Listing) -> Split | None:
    """Finds the split that a table is named for, as in train/labels.csv or train_labels.csv."""
    folders = listing.parts(table)[:-1]
    return next(filter(None, map(_split_in, (*folders[-1:], table.stem))), None)


def _split_in(name: str) -> Split | None:
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name)
    return next(filter(None, (SPLIT_NAMES.get(plain(word)) for word in words)), None)


def _joined(tables: list[Source], splits: list[Split | None], listing: Listing) -> Source:
    source = Source(listing.root, "a label table for each split", columns=tables[0].columns)
    unnamed, headings = set(listing.images), dict[str, str]()
    for table, split in zip(tables, splits, strict=True):
        default = split if len(tables) > 1 else None
        source.entries += [replace(e, split=e.split or default, row=None) for e in table.entries]
        source.unusable_rows += table.unusable_rows
        source.rows_without_file += table.rows_without_file
        source.without_outcome += table.without_outcome
        source.unlabelled += [replace(e, split=e.split or default) for e in table.unlabelled]
        source.notes += table.notes
        source.warnings += table.warnings
        source.rows |= table.rows
        for name, cells in table.identifiers.items():
            first_spelling = headings.setdefault(column_key(name), name)
            source.identifiers.setdefault(first_spelling, {}).update(cells)
        unnamed -= {*(entry.path for entry in table.entries), *table.without_outcome}
    source.files_without_row = sorted(unnamed)
    return source

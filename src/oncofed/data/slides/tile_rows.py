"""Sorts a table's rows of tiles into the slides that they were cut from."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.data.columns.cells import cells_in, column_of
from oncofed.data.groups import with_groups
from oncofed.data.records import SPLIT_NAMES, Image, Source
from oncofed.data.sources.labels import USUAL, plain
from oncofed.data.tables.sheet import column_key
from oncofed.data.tables.values import value_of

# The headings of columns that cannot differ between the tiles of one slide.
_SLIDE_COLUMN = re.compile(
    r"(site|hospital|cent(er|re)|institut(e|ion)|clinic|lab(oratory)?|cohort|source|origin|country"
    r"|dataset|provider|client|scanner|age|sex|gender)(id|name|code)?"
)
_COUNTER = re.compile(r"(s|slide|wsi|case|sample)? ?\d{1,4}")  # as any site may number its slides


def slides_from_tiles(
    tiles: Sequence[Image], sources: Sequence[Source], column: str, *, is_named: bool
) -> list[tuple[Image, list[Image]]]:
    """Returns each slide as one example, with its tiles. It has cancer if any of them has."""
    cells, _ = cells_in(tiles, column, "--bag", required=True)
    for tile, cell in zip(tiles, cells, strict=True):
        if not cell:
            raise OncofedError(f'{tile.path} has no "{column}", so it is in no --bag. Fill it in.')
    keys = [(t.source, t.site, t.patient, value_of(c)) for t, c in zip(tiles, cells, strict=True)]
    tiles = with_groups(tiles, zip(keys, (tile.group for tile in tiles), strict=True))
    slides, origins, bags = [], [], list(gather(range(len(tiles)), keys.__getitem__).values())
    _refuse_merged_slides([(cells[rows[0]], [tiles[r] for r in rows]) for rows in bags], column)
    for rows in bags:
        bag = sorted((tiles[row] for row in rows), key=lambda tile: tile.info.picture)
        name, first = cells[rows[0]], max(bag, key=lambda tile: tile.label)
        if is_named and (other := min(bag, key=lambda tile: tile.label)).label != first.label:
            raise OncofedError(
                f'The tiles of {column} "{name}" are of both {first.class_name} and '
                f"{other.class_name}. Give every row its slide's class."
            )
        split = first.split if all(tile.split == first.split for tile in bag) else None
        slides.append((replace(first, split=split), bag))
        origins.append((sources[first.source].folder, first.site, first.patient_id, name))
    paths = paths_of_slides(origins)
    return [(replace(s, path=path), bag) for (s, bag), path in zip(slides, paths, strict=True)]


def _refuse_merged_slides(slides: Sequence[tuple[str, list[Image]]], column: str) -> None:
    """Refuses a slide whose tiles seem to be of two, which different sites gave one number."""
    cure = "Name the column of sites with --site-column, or give each slide a name of its own."
    owners = Counter(
        folder
        for owner in gather(slides, lambda slide: slide[1][0].patient or slide[0]).values()
        for folder in {folder for _, tiles in owner for t in tiles for folder in t.path.parents}
    )
    for name, tiles in slides:
        rows = [tile.cells for tile in tiles]
        for other in (title for title in rows[0] if _SLIDE_COLUMN.fullmatch(column_key(title))):
            if len(values := {value_of(c): c for c in column_of(rows, other) if c}) > 1:
                one, another, *_ = values.values()
                raise OncofedError(
                    f'The tiles of {column} "{name}" have both "{one}" and "{another}" under '
                    f'"{other}", so they are of two slides. {cure}'
                )
        folders = list({_folders_of(tile): tile.path.parent for tile in tiles}.values())
        # Below a folder that is one slide's or one patient's own, folders are regions or the like.
        is_apart = len(folders) > 1 and owners[Path(os.path.commonpath(folders))] > 1
        if is_apart and _COUNTER.fullmatch(plain(name)):
            raise OncofedError(
                f'The tiles of {column} "{name}" lie in both {folders[0]} and {folders[1]}, so '
                f"they may be of two slides. {cure}"
            )


def _folders_of(tile: Image) -> tuple[str, ...]:
    """Returns a tile's folders, less those that a slide may span: class, split, magnification."""
    return tuple(
        name
        for name in map(plain, tile.path.parent.parts)
        if name not in (plain(tile.class_name), *USUAL, *SPLIT_NAMES)
        and not re.fullmatch(r"[\d.]+x", name)
    )


def paths_of_slides(slides: Sequence[tuple[Path, str, str | None, str]]) -> list[Path]:
    """Makes up a path for each slide, since a slide that is given as tiles has no file.

    slides: each one's folder, site, patient and cell.
    """
    paths = [folder / _name(patient, cell) for folder, _, patient, cell in slides]
    uses = Counter(paths)  # two sites may number their slides alike
    return [
        path.with_name(_name(site, path.name)) if uses[path] > 1 else path
        for path, (_, site, *_) in zip(paths, slides, strict=True)
    ]


def _name(*parts: str | None) -> str:
    name = " ".join(dict.fromkeys(filter(None, parts)))
    return re.sub(r"[/\\\0]", " ", name).strip(". ") or "slide"

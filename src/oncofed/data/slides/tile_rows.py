"""Sorts a table's rows of tiles into the slides that they were cut from."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.data.cells import cells_in, value_of
from oncofed.data.groups import with_groups
from oncofed.data.records import Image, Source


def slides_among(
    tiles: Sequence[Image], sources: Sequence[Source], column: str, *, is_named: bool
) -> list[tuple[Image, list[Image]]]:
    """Each slide as one example, with its tiles. It has cancer if any of them has."""
    cells, _ = cells_in(tiles, column, "--bag", required=True)
    for tile, cell in zip(tiles, cells, strict=True):
        if not cell:
            raise OncofedError(f'{tile.path} has no "{column}", so it is in no --bag. Fill it in.')
    keys = [(t.source, t.site, t.patient, value_of(c)) for t, c in zip(tiles, cells, strict=True)]
    tiles = with_groups(tiles, zip(keys, (tile.group for tile in tiles), strict=True))
    slides, places = [], []
    for rows in gather(range(len(tiles)), keys.__getitem__).values():
        own = sorted((tiles[row] for row in rows), key=lambda tile: tile.info.picture)
        name, first = cells[rows[0]], max(own, key=lambda tile: tile.label)
        if is_named and (other := min(own, key=lambda tile: tile.label)).label != first.label:
            raise OncofedError(
                f'The tiles of {column} "{name}" are of both {first.class_name} and '
                f"{other.class_name}. Give every row its slide's class."
            )
        split = first.split if all(tile.split == first.split for tile in own) else None
        slides.append((replace(first, split=split), own))
        places.append((sources[first.source].folder, first.site, first.patient_id, name))
    paths = paths_of_slides(places)
    return [(replace(s, path=path), own) for (s, own), path in zip(slides, paths, strict=True)]


def paths_of_slides(slides: Sequence[tuple[Path, str, str | None, str]]) -> list[Path]:
    """What stands for the file that they lack, from each one's folder, site, patient and cell."""
    paths = [folder / _name(patient, cell) for folder, _, patient, cell in slides]
    uses = Counter(paths)  # two sites may number their slides alike
    return [
        path.with_name(_name(site, path.name)) if uses[path] > 1 else path
        for path, (_, site, *_) in zip(paths, slides, strict=True)
    ]


def _name(*parts: str | None) -> str:
    name = " ".join(dict.fromkeys(filter(None, parts)))
    return re.sub(r"[/\\\0]", " ", name).strip(". ") or "slide"

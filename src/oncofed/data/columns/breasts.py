"""Finds a mammogram's laterality and view: from its table, its DICOM tags or its name."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from oncofed.base.grouping import gather
from oncofed.base.wording import counted, some_of, with_details
from oncofed.data.records import Cells, Image
from oncofed.data.tables.sheet import column_key

BREAST = "breast"  # as a unit
SIDE_COLUMNS = ("laterality", "imagelaterality", "side", "leftorrightbreast", BREAST)
VIEW_COLUMNS = ("view", "viewposition", "imageview", "projection")
_SIDES = dict.fromkeys(("l", "lt", "left"), "left") | dict.fromkeys(("r", "rt", "right"), "right")
_VIEWS = {"cc": "CC", "mlo": "MLO", "ml": "ML", "lm": "LM", "xccl": "XCCL"}
_SPELT_OUT = {"craniocaudal": "CC", "mediolateraloblique": "MLO"}
_FUSED = re.compile(rf"\b(left|right|l|r)({'|'.join(_VIEWS)})\b")  # as in LMLO


@dataclass(frozen=True)
class Film:
    """One mammogram's patient, study, laterality and view."""

    patient: Hashable
    study: str | None
    side: str  # left, right, or empty
    view: str

    @classmethod
    def of(
        cls, patient: Hashable, study: str | None, path: Path, cells: Cells, tags: str
    ) -> "Film":
        """Takes side and view from the row, or else the tags, or else the path.

        tags: the side and view in the DICOM header.
        """
        columns = SIDE_COLUMNS + VIEW_COLUMNS
        written = " ".join(cell for name, cell in cells.items() if column_key(name) in columns)
        # A lone L or R in a name may mean anything, and so counts only beside a view.
        in_path = [position_in(name, needs_view=True) for name in reversed(path.parts[-4:])]
        sides, views = zip(position_in(written), position_in(tags), *in_path, strict=True)
        return cls(patient, study, next(filter(None, sides), ""), next(filter(None, views), ""))


def films_of(images: Iterable[Image]) -> list[Film]:
    return [
        Film.of(i.patient and (i.source, i.patient), i.info.study, i.path, i.cells, i.info.position)
        for i in images
    ]


def disputed_sides(images: Iterable[Image]) -> list[str]:
    """Warns if a table gives any film another side than its DICOM header does."""

    def is_disputed(image: Image) -> bool:
        written = " ".join(c for name, c in image.cells.items() if column_key(name) in SIDE_COLUMNS)
        return {position_in(written)[0], position_in(image.info.position)[0]} == {"left", "right"}

    names = [image.path.name for image in images if image.info.position and is_disputed(image)]
    warning = (
        f"The table and the DICOM header give opposite sides for {counted(len(names), 'film')}. "
        "The table's is used: check that its rows name the right files."
    )
    return [with_details(warning, some_of(names, 3))] if names else []


def breasts_in(films: Sequence[Film]) -> list[str]:
    """Names each film's breast among its patient's, or gives "" if side or patient is unknown.

    Where a view comes twice, DICOM's studies separate the exams. Otherwise studies are ignored,
    since some archives give every film a study of its own.
    """
    names = [film.side if film.patient else "" for film in films]
    for rows in gather(range(len(films)), lambda row: (films[row].patient, names[row])).values():
        views = [films[row].view for row in rows if films[row].view]
        exams = sorted({films[row].study or "" for row in rows})
        if names[rows[0]] and len(set(views)) < len(views) and 1 < len(exams) < len(rows):
            for row in rows:
                names[row] += f", exam {exams.index(films[row].study or '') + 1}"
    return names


def position_in(text: str, *, needs_view: bool = False) -> tuple[str, str]:
    """Returns the side and the view that a text names. Each is empty unless it names just one."""
    words = _FUSED.sub(r"\1 \2", " ".join(re.findall(r"[^\W\d_]+", text.casefold()))).split()
    views = {_VIEWS[word] for word in words if word in _VIEWS}
    views |= {view for name, view in _SPELT_OUT.items() if name in "".join(words)}
    sides = {_SIDES[w] for w in words if w in _SIDES and (views or len(w) > 2 or not needs_view)}
    return _only(sides), _only(views)


def _only(values: set[str]) -> str:
    return next(iter(values)) if len(values) == 1 else ""

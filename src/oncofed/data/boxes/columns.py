"""Finds which columns of a table hold its boxes, and what their headings say of the numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from oncofed.data.tables.sheet import column_key

Unit = Literal["pixels", "per cent", "shares"]
Form = Literal["corners", "corner and size", "centre and size"]
Corners = tuple[float, float, float, float]  # left, top, right, bottom
_UNITS: dict[Unit, str] = {
    "pixels": "px|pixels?",
    "per cent": "pct|perc|percent(?:age)?s?",
    "shares": "norm(?:ali[sz]ed)?|rel(?:ative)?|frac(?:tion)?s?|shares?",
}
_ANY_UNIT = "|".join(_UNITS.values())
_AFFIXED = re.compile(rf"(?:{_ANY_UNIT})?(b?box|boundingbox|roi|lesion)?(.+?)(?:{_ANY_UNIT})?")
_PATHS = ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "imageid")
_SIZES = (("w", "h"), ("width", "height"))
_CORNERS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
)
_CENTRES = (
    ("xcenter", "ycenter"),
    ("xcentre", "ycentre"),
    ("centerx", "centery"),
    ("centrex", "centrey"),
    ("cx", "cy"),
    ("xc", "yc"),
)
_STARTS = (("x", "y"), *(four[:2] for four in _CORNERS))
# Width and height come last: beside any of the others, they are the image's.
_FORMS: dict[tuple[str, ...], Form] = dict.fromkeys(_CORNERS, "corners")
_FORMS |= {(*xy, *size): "corner and size" for size in _SIZES for xy in _STARTS}
_FORMS |= {(*xy, *size): "centre and size" for size in _SIZES for xy in _CENTRES}
_OF_AN_IMAGE: tuple[str, ...] = (
    "original",
    "orig",
    "image",
    "img",
    "im",
    "source",
    "src",
    "canvas",
    "size",
)
_OF_AN_IMAGE += ("originalimage", "resized", "resize", "scaled")
_IMAGE_SIZES = (
    *((f"{word}{w}", f"{word}{h}") for word in _OF_AN_IMAGE for w, h in _SIZES),
    *((f"{w}{word}", f"{h}{word}") for word in _OF_AN_IMAGE for w, h in _SIZES),
    ("width", "height"),
    ("w", "h"),
    ("columns", "rows"),
    ("cols", "rows"),
)
UNIT_COLUMNS = tuple(
    f"{word}{unit}"
    for word in ("", "coord", "coords", "coordinate", "coordinates", "xy")
    for unit in ("unit", "units")
)


@dataclass(frozen=True)
class BoxColumns:
    """The columns of a table that give each box's image, coordinates and unit."""

    names: list[str]  # of all columns, spelt plainly
    image: str
    four: tuple[str, ...]  # the columns of a box's four numbers
    sizes: tuple[tuple[str, str], ...]  # the width and height of the image that a box was drawn on
    unit: Unit | None
    stated_form: Form | None = None  # by a column such as `format`

    @classmethod
    def of(cls, header: Sequence[str]) -> "BoxColumns | None":
        """Returns the header's columns, or None unless it names an image and a box."""
        names = list(map(_name_of, header))
        image = next((name for name in _PATHS if name in names), None)
        four = next((wanted for wanted in _FORMS if set(wanted) <= set(names)), None)
        if not (image and four):
            return None
        # A lesion_width is spelt `w` here too, and is no image's.
        others = {
            name
            for name, cell in zip(names, header, strict=True)
            if name not in four and (name != "w" or column_key(cell) in ("w", "wpx"))
        }
        sizes = tuple(pair for pair in _IMAGE_SIZES if set(pair) <= others)
        return cls(names, image, four, sizes, _unit_of_heading(header[names.index(four[0])]))

    @property
    def form(self) -> Form:
        return self.stated_form or _FORMS[self.four]

    @property
    def may_be_centred(self) -> bool:
        """Says whether x and y may be a box's centre, as in YOLO, and not its top left corner."""
        return self.four[0] == "x" and not self.stated_form

    @property
    def are_label_studios(self) -> bool:
        has_its_size = ("originalwidth", "originalheight") in self.sizes
        return self.four == ("x", "y", "width", "height") and has_its_size

    def cell(self, cells: Sequence[str], *names: str) -> str:
        """Returns the row's cell under the first of these names that the table has, or nothing."""
        return next((cells[self.names.index(name)] for name in names if name in self.names), "")

    def corners(self, numbers: Sequence[float]) -> Corners:
        x, y, a, b = numbers
        if self.form == "centre and size":
            return x - a / 2, y - b / 2, x + a / 2, y + b / 2
        return (x, y, a, b) if self.form == "corners" else (x, y, x + a, y + b)


def unit_named(text: str) -> Unit | None:
    word = column_key(text.replace("%", "pct"))
    return next((unit for unit, names in _UNITS.items() if re.fullmatch(names, word)), None)


def _unit_of_heading(cell: str) -> Unit | None:
    word = column_key(cell.replace("%", "pct"))
    return next(
        (u for u, names in _UNITS.items() if re.search(f"^({names})|({names})$", word)), None
    )


def _name_of(cell: str) -> str:
    """Strips a heading of its unit, and of a word such as bbox. A box's own width becomes `w`."""
    if not (parts := _AFFIXED.fullmatch(column_key(cell))):
        return ""
    return parts[2][0] if parts[1] and parts[2] in ("width", "height") else parts[2]

"""Reads the lesions that a file of boxes lists. Its content tells the format."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from oncofed.base.errors import OncofedError
from oncofed.base.files import read_text
from oncofed.data.records import Problem
from oncofed.data.sources.layouts import cbis_ddsm, mias
from oncofed.data.sources.listing import list_folder
from oncofed.data.sources.sheet import MOST_BYTES, Sheet, heading, read_sheet
from oncofed.data.sources.values import DOUBTFUL, doubtful_numbers, is_blank, number_in

Kind = Literal["table", "masks", "mini-MIAS", "CBIS-DDSM"]
_PATHS = ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "imageid")
_BY_CORNERS = (("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"))
_BY_SIZE = (("x", "y", "w", "h"), ("x", "y", "width", "height"))
_OF_CBIS = tuple(map(heading, cbis_ddsm.PATH_COLUMNS))
_MIAS_SIDE = 1024
_FORMATS = (
    "Give a table with the columns path, x, y, width and height, a COCO .json file, a folder of "
    "masks, mini-MIAS's Info.txt, or one of CBIS-DDSM's case descriptions."
)


@dataclass(frozen=True)
class Lesion:
    where: str  # for messages
    image: str  # as the file names it
    corners: tuple[float, float, float, float] | None = None  # left, top, right, bottom, in pixels
    drawn_on: tuple[int, int] | None = None  # the width and height of that image, where stated
    mask: str = ""  # in place of corners: its path, or in CBIS-DDSM the folders that may hold it


@dataclass
class BoxFile:
    path: Path
    kind: Kind
    lesions: list[Lesion] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def read_box_file(path: Path) -> BoxFile:
    if path.is_dir():
        masks = list_folder(path).images
        return BoxFile(path, "masks", [Lesion(str(m), m.stem, mask=str(m)) for m in masks])
    if path.suffix.lower() == ".json":
        return _coco(path)
    if sheet := read_sheet(path, _is_header):
        is_cbis = set(_OF_CBIS) <= set(map(heading, sheet.header))
        return _cbis(path, sheet) if is_cbis else _table(path, sheet)
    if lesions := list(_mias(path)):
        return BoxFile(path, "mini-MIAS", lesions)
    raise OncofedError(f"--boxes {path} holds no boxes. {_FORMATS}")


def _is_header(cells: list[str]) -> bool:
    names = set(map(heading, cells))
    has_a_box = any(set(four) <= names for four in _BY_CORNERS + _BY_SIZE)
    return set(_OF_CBIS) <= names or (has_a_box and not names.isdisjoint(_PATHS))


def _table(path: Path, sheet: Sheet) -> BoxFile:
    names, found = list(map(heading, sheet.header)), BoxFile(path, "table")
    # Width and height come last: beside any of the others, they are the image's.
    four = next(own for own in _BY_CORNERS + _BY_SIZE if set(own) <= set(names))
    columns = next(name for name in _PATHS if name in names), *four
    if repeated := [name for name in columns if names.count(name) > 1]:
        raise OncofedError(f'{path} has two columns called "{repeated[0]}". Rename or delete one.')
    doubtful = doubtful_numbers(cells[names.index(c)] for _, cells in sheet.rows for c in four)
    for number, cells in sheet.rows:
        where, (image, *written) = f"{path}, row {number}", (cells[names.index(c)] for c in columns)
        if all(map(is_blank, written)):  # an image without a box
            continue
        numbers = [n for cell in written if (n := number_in(cell)) is not None]
        if any(cells[len(names) :]):
            cause = "it has more cells than the header. Put quotation marks around any commas."
            found.problems.append(Problem(where, cause))
        elif unclear := doubtful.intersection(written):
            found.problems.append(Problem(where, f'"{min(unclear)}" {DOUBTFUL}'))
        elif len(numbers) < len(four):
            cause = f"its {', '.join(four)} are not four numbers. Correct or remove the row."
            found.problems.append(Problem(where, cause))
        else:
            x, y, a, b = numbers
            corners = (x, y, a, b) if four in _BY_CORNERS else (x, y, x + a, y + b)
            found.lesions.append(Lesion(where, image, corners))
    return found


class _CocoImage(BaseModel):
    id: int | str
    file_name: str
    width: Annotated[int, Field(ge=0, lt=10**6)] | None = None
    height: Annotated[int, Field(ge=0, lt=10**6)] | None = None


class _CocoAnnotation(BaseModel):
    image_id: int | str
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class _Coco(BaseModel):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]


def _coco(path: Path) -> BoxFile:
    try:
        coco = _Coco.model_validate_json(read_text(path, MOST_BYTES))
    except ValidationError as error:
        first = error.errors()[0]
        why = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
        raise OncofedError(
            f"--boxes {path} is not a COCO file ({why}). It needs images with an id and a "
            "file_name, and annotations with an image_id and a bbox."
        ) from None
    images, found = {str(image.id): image for image in coco.images}, BoxFile(path, "table")
    if len(images) < len(coco.images):
        raise OncofedError(f"{path} gives two images the same id. Export it again.")
    for number, own in enumerate(coco.annotations, start=1):
        where, (x, y, width, height) = f"{path}, annotation {number}", own.bbox
        if image := images.get(str(own.image_id)):
            size = (image.width, image.height) if image.width and image.height else None
            corners = x, y, x + width, y + height
            found.lesions.append(Lesion(where, image.file_name, corners, size))
        else:
            cause = "its image_id is not among the file's images. Correct or remove it."
            found.problems.append(Problem(where, cause))
    return found


def _mias(path: Path) -> Iterator[Lesion]:
    """Circles, measured from the bottom left corner. Scattered calcifications have none."""
    for number, line in enumerate(read_text(path, MOST_BYTES).split("\n"), start=1):
        if (row := mias.ROW.match(line)) and row[3]:
            x, y, radius = float(row[3]), _MIAS_SIDE - float(row[4]), float(row[5])
            corners = x - radius, y - radius, x + radius, y + radius
            yield Lesion(f"{path}, row {number}", f"mdb{row[1]}", corners, (_MIAS_SIDE, _MIAS_SIDE))


def _cbis(path: Path, sheet: Sheet) -> BoxFile:
    """The columns of masks and of crops are often swapped, so both say where a mask may be."""

    def folders(*paths: str) -> str:
        return "/".join(name for own in paths for name in cbis_ddsm.folders_in(own))

    found, columns = BoxFile(path, "CBIS-DDSM"), list(map(sheet.column, _OF_CBIS))
    for number, cells in sheet.rows:
        film, *masks = (cells[column] for column in columns)
        found.lesions.append(Lesion(f"{path}, row {number}", folders(film), mask=folders(*masks)))
    return found

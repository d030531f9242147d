"""Reads the lesions that a file of boxes lists. Its content tells the format."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from oncofed.base.errors import OncofedError
from oncofed.base.files import read_text
from oncofed.data.boxes import tools
from oncofed.data.boxes.columns import UNIT_COLUMNS, BoxColumns, unit_named
from oncofed.data.boxes.lesions import BoxFile, Lesion
from oncofed.data.boxes.other_columns import settled
from oncofed.data.records import Problem
from oncofed.data.sources.layouts import cbis_ddsm, mias
from oncofed.data.sources.listing import list_folder
from oncofed.data.tables.sheet import MOST_BYTES, Sheet, column_key, read_sheet
from oncofed.data.tables.values import (
    DOUBTFUL,
    doubtful_numbers,
    has_an_unclear_comma,
    is_blank,
    number_in,
    with_commas_settled,
)

_CBIS_KEYS = tuple(map(column_key, cbis_ddsm.PATH_COLUMNS))
_SUMMARY_ROW = re.compile(r"(?i)(grand |sub)?(totals?|sum|count|mean|average)\W*|# .*")
_MIAS_SIDE = 1024
_FORMATS = (
    "Give a table with the columns path, x, y, width and height, a .json file of COCO or Label "
    "Studio, a folder of masks or of VOC's or YOLO's files, mini-MIAS's Info.txt, or one of "
    "CBIS-DDSM's case descriptions."
)


def read_box_file(path: Path) -> BoxFile:
    file = _read(path)
    # Four zeros stand for an image without a lesion.
    file.lesions = [lesion for lesion in file.lesions if lesion.corners != (0, 0, 0, 0)]
    return file


def _read(path: Path) -> BoxFile:
    if path.is_dir():
        listing = list_folder(path)
        if exported := tools.voc(listing) or tools.yolo(listing):
            return exported
        masks = listing.images
        return BoxFile(path, "masks", [Lesion(str(m), m.stem, mask=str(m)) for m in masks])
    if path.suffix.lower() == ".json":
        text = read_text(path, MOST_BYTES)
        return (tools.label_studio if text.lstrip().startswith("[") else _coco)(path, text)
    if sheet := read_sheet(path, _is_header):
        is_cbis = set(_CBIS_KEYS) <= set(map(column_key, sheet.header))
        return _cbis(path, sheet) if is_cbis else _table(path, sheet)
    if lesions := list(_mias(path)):
        return BoxFile(path, "mini-MIAS", lesions)
    raise OncofedError(f"--boxes {path} holds no boxes. {_FORMATS}")


def _is_header(cells: list[str]) -> bool:
    return set(_CBIS_KEYS) <= set(map(column_key, cells)) or bool(BoxColumns.of(cells))


def _table(path: Path, sheet: Sheet) -> BoxFile:
    columns = BoxColumns.of(sheet.header)
    assert columns
    needed = columns.image, *columns.four, *(name for pair in columns.sizes for name in pair)
    if repeated := [name for name in needed if columns.names.count(name) > 1]:
        raise OncofedError(f'{path} has two columns called "{repeated[0]}". Rename or delete one.')
    sheet = _with_commas_settled(sheet, [columns.names.index(name) for name in needed[1:]])
    columns = settled(columns, sheet)
    file = BoxFile(path, "table", [], [], columns.may_be_centred, columns.are_label_studios)
    doubtful = doubtful_numbers(columns.cell(row, c) for _, row in sheet.rows for c in columns.four)
    for number, cells in sheet.rows:
        where, image = f"{path}, row {number}", columns.cell(cells, columns.image)
        if _are_blank(columns.cell(cells, name) for name in columns.four):  # an image without a box
            continue
        if _SUMMARY_ROW.fullmatch(image or next(filter(None, cells))):
            continue
        if unclear := doubtful.intersection(columns.cell(cells, name) for name in columns.four):
            file.problems.append(Problem(where, f'"{min(unclear)}" {DOUBTFUL}'))
            continue
        try:
            file.lesions.append(_lesion_in(cells, columns, where))
        except ValueError as error:
            file.problems.append(Problem(where, str(error)))
    return file


def _with_commas_settled(sheet: Sheet, indices: list[int]) -> Sheet:
    """Reads the numbers of those columns together, since a table has one kind of decimal mark."""
    numbers = iter(with_commas_settled([cells[p] for _, cells in sheet.rows for p in indices]))
    rows = [(number, cells.copy()) for number, cells in sheet.rows]
    for _, cells in rows:
        for index in indices:
            cells[index] = next(numbers)
    return replace(sheet, rows=rows)


def _are_blank(cells: Iterable[str]) -> bool:
    return all(map(is_blank, cells))


def _lesion_in(cells: list[str], columns: BoxColumns, where: str) -> Lesion:
    """Reads one row's lesion. Raises `ValueError`, with the cause and the cure."""
    if any(cells[len(columns.names) :]):
        raise ValueError(
            "it has more cells than the header. Put quotation marks around any commas."
        )
    written = [columns.cell(cells, name) for name in columns.four]
    numbers = [n for cell in written if (n := number_in(cell.rstrip("% "))) is not None]
    if unclear := next(filter(has_an_unclear_comma, written), None):
        raise ValueError(
            f'the comma in "{unclear}" may part thousands or decimals. Write it without a comma.'
        )
    if len(numbers) < len(written):
        raise ValueError(
            f"its {', '.join(columns.four)} are not four numbers. Correct or remove the row."
        )
    if number_in(columns.cell(cells, "rotation", "angle")):
        raise ValueError(tools.ROTATED)
    unit_cell = columns.cell(cells, *UNIT_COLUMNS)
    if not (is_blank(unit_cell) or unit_named(unit_cell)):
        raise ValueError(f'its unit is "{unit_cell}". Give it in pixels, percent or shares.')
    unit = "per cent" if "%" in "".join(written) else unit_named(unit_cell) or columns.unit
    image, drawn_on = columns.cell(cells, columns.image), _size_in(cells, columns)
    return Lesion(where, image, columns.corners(numbers), drawn_on, unit=unit)


def _size_in(cells: list[str], columns: BoxColumns) -> tuple[int, int] | None:
    """Reads the size of the image that a row's box was drawn on. Raises `ValueError`."""
    sizes = {}
    for pair in columns.sizes:
        sides = [columns.cell(cells, name) for name in pair]
        size = [round(side) for cell in sides if (side := number_in(cell)) and side >= 1]
        if len(size) == 2:
            sizes[size[0], size[1]] = f"{size[0]} × {size[1]} ({' and '.join(pair)})"
        elif not _are_blank(sides):
            raise ValueError(
                f"its {' and '.join(pair)} are not an image's size in pixels. Correct them."
            )
    if len(sizes) > 1:
        raise ValueError(
            f"it states two sizes, {' and '.join(sizes.values())}. Keep only the columns of the "
            "one that the box was drawn on."
        )
    return next(iter(sizes), None)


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


def _coco(path: Path, text: str) -> BoxFile:
    try:
        coco = _Coco.model_validate_json(text)
    except ValidationError as error:
        why = tools.describe_validation_error(error)
        raise OncofedError(
            f"--boxes {path} is not a COCO file ({why}). It needs images with an id and a "
            "file_name, and annotations with an image_id and a bbox."
        ) from None
    images, file = {str(image.id): image for image in coco.images}, BoxFile(path, "table")
    if len(images) < len(coco.images):
        raise OncofedError(f"{path} gives two images the same id. Export it again.")
    for number, annotation in enumerate(coco.annotations, start=1):
        where, (x, y, width, height) = f"{path}, annotation {number}", annotation.bbox
        if image := images.get(str(annotation.image_id)):
            size = (image.width, image.height) if image.width and image.height else None
            corners = x, y, x + width, y + height
            file.lesions.append(Lesion(where, image.file_name, corners, size))
        else:
            cause = "its image_id is not among the file's images. Correct or remove it."
            file.problems.append(Problem(where, cause))
    return file


def _mias(path: Path) -> Iterator[Lesion]:
    """Yields boxes around mini-MIAS's circles, which are measured from the bottom left corner.

    Scattered calcifications have none.
    """
    for number, line in enumerate(read_text(path, MOST_BYTES).split("\n"), start=1):
        if (row := mias.ROW.match(line)) and row[3]:
            x, y, radius = float(row[3]), _MIAS_SIDE - float(row[4]), float(row[5])
            corners = x - radius, y - radius, x + radius, y + radius
            yield Lesion(f"{path}, row {number}", f"mdb{row[1]}", corners, (_MIAS_SIDE, _MIAS_SIDE))


def _cbis(path: Path, sheet: Sheet) -> BoxFile:
    """Reads a CBIS-DDSM case description.

    The columns of masks and of crops are often swapped, so both say where a mask may be.
    """

    def folders(*paths: str) -> str:
        return "/".join(name for cell in paths for name in cbis_ddsm.folders_in(cell))

    file, columns = BoxFile(path, "CBIS-DDSM"), list(map(sheet.column, _CBIS_KEYS))
    for number, cells in sheet.rows:
        film, *masks = (cells[column] for column in columns)
        file.lesions.append(Lesion(f"{path}, row {number}", folders(film), mask=folders(*masks)))
    return file

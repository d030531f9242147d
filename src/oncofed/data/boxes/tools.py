"""Reads boxes as labelling tools export them: Label Studio's JSON, Pascal VOC and YOLO."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, TypeAdapter, ValidationError

from oncofed.base.errors import OncofedError
from oncofed.base.files import read_text
from oncofed.data.boxes.columns import Corners
from oncofed.data.boxes.lesions import BoxFile, Lesion
from oncofed.data.records import Problem
from oncofed.data.sources.listing import Listing, names_an_image
from oncofed.data.tables.sheet import MOST_BYTES
from oncofed.data.tables.values import number_in

ROTATED = "the box is rotated. Give an upright one around the lesion."
_NO_OUTLINE = "it is marked by a brush or a point. Draw a rectangle, a polygon or an ellipse."
_UPLOADED = re.compile(r"^/data/upload/\d+/[0-9a-f]{8}-|^/data/local-files/\?d=")


class _Rectangle(BaseModel):
    x: FiniteFloat
    y: FiniteFloat
    width: FiniteFloat
    height: FiniteFloat


class _Ellipse(BaseModel):
    x: FiniteFloat
    y: FiniteFloat
    across: FiniteFloat = Field(alias="radiusX")
    down: FiniteFloat = Field(alias="radiusY")


class _Polygon(BaseModel):
    points: list[tuple[FiniteFloat, FiniteFloat]] = Field(min_length=1)


class _Result(BaseModel):
    type: str = ""
    original_width: PositiveInt | None = None
    original_height: PositiveInt | None = None
    value: dict[str, Any] = {}


class _Annotation(BaseModel):
    result: list[_Result]
    was_cancelled: bool = False


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation]


def label_studio(path: Path, text: str) -> BoxFile:
    """Reads Label Studio's JSON, whose numbers are per cent of the image, from the top left."""
    file = BoxFile(path, "table")
    try:
        for number, task in enumerate(TypeAdapter(list[_Task]).validate_json(text), start=1):
            address = next(filter(names_an_image, map(str, task.data.values())), "")
            where, image = f"{path}, task {number}", unquote(_UPLOADED.sub("", address))
            results = (
                r for entry in task.annotations if not entry.was_cancelled for r in entry.result
            )
            for result in results:
                width, height = result.original_width, result.original_height
                size = (width, height) if width and height else None
                if result.type.startswith(("brush", "bitmask", "keypoint", "vector")):
                    file.problems.append(Problem(where, _NO_OUTLINE))
                elif (corners := _corners_of(result)) and result.value.get("rotation"):
                    file.problems.append(Problem(where, ROTATED))
                elif corners:
                    file.lesions.append(Lesion(where, image, corners, size, unit="per cent"))
    except ValidationError as error:
        raise OncofedError(
            f"--boxes {path} is not a COCO file, nor Label Studio's "
            f"({describe_validation_error(error)}). Export it again, "
            "as COCO or as Label Studio's full JSON."
        ) from None
    return file


def _corners_of(result: _Result) -> Corners | None:
    """Returns the box around a shape, or None for a result such as a choice or a note."""
    if result.type.startswith("rectangle"):
        box = _Rectangle.model_validate(result.value)
        return box.x, box.y, box.x + box.width, box.y + box.height
    if result.type.startswith("ellipse"):
        oval = _Ellipse.model_validate(result.value)
        return oval.x - oval.across, oval.y - oval.down, oval.x + oval.across, oval.y + oval.down
    if result.type.startswith("polygon"):
        xs, ys = zip(*_Polygon.model_validate(result.value).points, strict=True)
        return min(xs), min(ys), max(xs), max(ys)
    return None


def describe_validation_error(error: ValidationError) -> str:
    """Describes the first error that pydantic found."""
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()


def voc(listing: Listing) -> BoxFile | None:
    """Reads a Pascal VOC folder, with an XML file for each image. Returns None if it has no box."""
    file = BoxFile(listing.root, "table")
    for path in (other for other in listing.others if other.suffix.lower() == ".xml"):
        try:
            root = ElementTree.fromstring(read_text(path, MOST_BYTES))
        except ElementTree.ParseError as error:
            file.problems.append(Problem(str(path), f"it is damaged ({error}). Export it again."))
            continue
        width, height = (_number(root, f"size/{side}") for side in ("width", "height"))
        size = (round(width), round(height)) if width and height else None
        for number, box in enumerate(root.iterfind("object/bndbox"), start=1):
            where = f"{path}, object {number}"
            left, top, right, bottom = (_number(box, n) for n in ("xmin", "ymin", "xmax", "ymax"))
            if left is None or top is None or right is None or bottom is None:
                file.problems.append(Problem(where, "its bndbox is not four numbers. Correct it."))
            else:
                file.lesions.append(Lesion(where, path.stem, (left, top, right, bottom), size))
    return file if file.lesions else None


def _number(element: ElementTree.Element, name: str) -> float | None:
    return number_in(element.findtext(name, "").strip())


def yolo(listing: Listing) -> BoxFile | None:
    """Reads a YOLO folder, with a text file for each image. Returns None if it has no box.

    Each line has a class, then a centre and a size as fractions of the image.
    """
    file = BoxFile(listing.root, "table")
    for path in (table for table in listing.tables if table.suffix.lower() == ".txt"):
        lines = [line.split() for line in read_text(path, MOST_BYTES).splitlines()]
        rows = [[n for n in map(number_in, words) if n is not None] for words in lines]
        if all(len(numbers) < 4 for numbers in rows):
            continue  # such as the list of classes
        for number, (line, numbers) in enumerate(zip(lines, rows, strict=True), start=1):
            where = f"{path}, row {number}"
            if len(line) == len(numbers) == 5 and numbers[0].is_integer() and max(numbers[1:]) < 2:
                x, y, width, height = numbers[1:]
                corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
                file.lesions.append(Lesion(where, path.stem, corners, unit="shares"))
            elif line:
                cause = "it is not a class and four shares, as in YOLO. Correct or remove it."
                file.problems.append(Problem(where, cause))
    return file if file.lesions else None

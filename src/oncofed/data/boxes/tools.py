"""Reads boxes as labelling tools export them: Label Studio's JSON, Pascal VOC and YOLO."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

from pydantic import BaseModel, FiniteFloat, PositiveInt, TypeAdapter, ValidationError

from oncofed.base.errors import OncofedError
from oncofed.base.files import read_text
from oncofed.data.boxes.lesions import BoxFile, Lesion
from oncofed.data.records import Problem
from oncofed.data.sources.listing import Listing, names_an_image
from oncofed.data.sources.sheet import MOST_BYTES
from oncofed.data.sources.values import number_in

ROTATED = "the box is rotated. Give an upright one around the lesion."
_YOLO_ROW = re.compile(r"\d+(\s+[01]?\.?\d+([eE]-\d+)?){4}")
_UPLOADED = re.compile(r"^/data/upload/\d+/[0-9a-f]{8}-|^/data/local-files/\?d=")


class _Rectangle(BaseModel):
    x: FiniteFloat
    y: FiniteFloat
    width: FiniteFloat
    height: FiniteFloat
    rotation: float = 0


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
    """Its numbers are per cent of the image, from the top left corner."""
    found = BoxFile(path, "table")
    try:
        for number, task in enumerate(TypeAdapter(list[_Task]).validate_json(text), start=1):
            address = next(filter(names_an_image, map(str, task.data.values())), "")
            where, image = f"{path}, task {number}", unquote(_UPLOADED.sub("", address))
            results = (r for own in task.annotations if not own.was_cancelled for r in own.result)
            for result in (own for own in results if own.type.startswith("rectangle")):
                box = _Rectangle.model_validate(result.value)
                corners = box.x, box.y, box.x + box.width, box.y + box.height
                width, height = result.original_width, result.original_height
                size = (width, height) if width and height else None
                if box.rotation:
                    found.problems.append(Problem(where, ROTATED))
                else:
                    found.lesions.append(Lesion(where, image, corners, size, unit="per cent"))
    except ValidationError as error:
        raise OncofedError(
            f"--boxes {path} is not a COCO file, nor Label Studio's ({why_not(error)}). Export it "
            "again, as COCO or as Label Studio's full JSON."
        ) from None
    return found


def why_not(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()


def voc(listing: Listing) -> BoxFile | None:
    """A folder with an XML file for each image. None if it has no such file."""
    found = BoxFile(listing.root, "table")
    for path in (own for own in listing.others if own.suffix.lower() == ".xml"):
        try:
            root = ElementTree.fromstring(read_text(path, MOST_BYTES))
        except ElementTree.ParseError as error:
            found.problems.append(Problem(str(path), f"it is damaged ({error}). Export it again."))
            continue
        width, height = (_number(root, f"size/{side}") for side in ("width", "height"))
        size = (round(width), round(height)) if width and height else None
        for number, box in enumerate(root.iterfind("object/bndbox"), start=1):
            where = f"{path}, object {number}"
            left, top, right, bottom = (_number(box, n) for n in ("xmin", "ymin", "xmax", "ymax"))
            if left is None or top is None or right is None or bottom is None:
                found.problems.append(Problem(where, "its bndbox is not four numbers. Correct it."))
            else:
                found.lesions.append(Lesion(where, path.stem, (left, top, right, bottom), size))
    return found if found.lesions else None


def _number(element: ElementTree.Element, name: str) -> float | None:
    return number_in(element.findtext(name, "").strip())


def yolo(listing: Listing) -> BoxFile | None:
    """A folder with a text file for each image: a class, then a centre and a size in shares."""
    found = BoxFile(listing.root, "table")
    for path in (own for own in listing.tables if own.suffix.lower() == ".txt"):
        lines = [line.strip() for line in read_text(path, MOST_BYTES).splitlines()]
        if not any(re.fullmatch(r"\d+(\s+[-\d.eE]+){4,}", line) for line in lines):
            continue  # such as the list of classes
        for number, line in enumerate(lines, start=1):
            where = f"{path}, row {number}"
            if _YOLO_ROW.fullmatch(line):
                x, y, width, height = map(float, line.split()[1:])
                corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
                found.lesions.append(Lesion(where, path.stem, corners, unit="shares"))
            elif line:
                cause = "it is not a class and four shares, as in YOLO. Correct or remove it."
                found.problems.append(Problem(where, cause))
    return found if found.lesions else None

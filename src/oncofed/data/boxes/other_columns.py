"""Checks what a table's other columns say of its boxes' size, scale, unit and format."""

import re
from dataclasses import replace

from oncofed.base.errors import OncofedError
from oncofed.data.boxes.columns import UNIT_COLUMNS, BoxColumns, Form
from oncofed.data.sources.listing import names_an_image
from oncofed.data.tables.sheet import Sheet, column_key
from oncofed.data.tables.values import is_blank, number_in

_FORM_NAMES: dict[Form, str] = {
    "corners": "xyxy(abs)?|x1y1x2y2|ltrb|(pascal)?voc|corners",
    "corner and size": "xywh(abs)?|ltwh|tlwh|coco",
    "centre and size": "cxcywhn?|xcycwhn?|yolo|cent(er|re)",
}
_SIZE = re.compile(r"(width|height|size|shape|dimension|resolution)s?\b|\b([wh]|dims?)\b")
_SCALE = re.compile(r"(scale|scaling|zoom|downsampl(e|ing)|\bresized?)( ?(factor|ratio|x|y))?\b")
_UNIT = re.compile(r"units?\b")
_FORMAT = re.compile(r"(format|\bfmt|box mode)\b")
_OF_ANOTHER_THING = re.compile(
    r"lesion|tumou?r|mass|nodule|calc|finding|breast|patient|body|file ?size|byte|gr[ae]y|rads"
    r"|pixel ?size|box ?(width|height|size|[wh])\b|size [mc]m\b"
)


def settled(columns: BoxColumns, sheet: Sheet) -> BoxColumns:
    """Applies a stated format, and refuses any column that may move the boxes and is not read."""
    read = {columns.image, *columns.four, *UNIT_COLUMNS, *(n for s in columns.sizes for n in s)}
    for index, (name, heading) in enumerate(zip(columns.names, sheet.header, strict=True)):
        words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", heading).casefold()
        cells = sorted({row[index] for _, row in sheet.rows if not is_blank(row[index])})
        if name in read or not cells or _OF_ANOTHER_THING.search(words):
            continue
        if _FORMAT.search(words) and (form := _form_in(cells, columns)):
            columns = replace(columns, stated_form=form)
        elif cure := _cure_for(words, cells):
            raise OncofedError(
                f'{sheet.path} (--boxes) has a column "{heading}" ("{cells[0]:.40}"), which may '
                f"change where the boxes lie. {cure} If it says nothing of that, remove it."
            )
    sizes = tuple(pair for pair in columns.sizes if not _are_the_boxes_sides(pair, columns, sheet))
    return replace(columns, sizes=sizes)


def _form_in(cells: list[str], columns: BoxColumns) -> Form | None:
    """Reads the one format that the cells name, unless the headings contradict it."""
    for form, names in _FORM_NAMES.items():
        is_possible = form == columns.form or (columns.may_be_centred and form != "corners")
        if is_possible and all(re.fullmatch(names, column_key(cell)) for cell in cells):
            return form
    return None


def _cure_for(words: str, cells: list[str]) -> str | None:
    """Says how to state what such a column may mean, unless it is harmless."""
    if _FORMAT.search(words) and not all(names_an_image(f"a.{cell}") for cell in cells):
        return "Head the boxes xmin,ymin,xmax,ymax, left,top,width,height or cx,cy,width,height."
    if _UNIT.search(words):
        return "Name the boxes' unit in a column `unit`: pixels, percent or shares."
    is_scaled = _SCALE.search(words) and any(number_in(cell) != 1 for cell in cells)
    if is_scaled or (_SIZE.search(words) and re.search(r"\d", "".join(cells))):
        return (
            "In its place, give the size that they were drawn on as image_width and image_height."
        )
    return None


def _are_the_boxes_sides(pair: tuple[str, str], columns: BoxColumns, sheet: Sheet) -> bool:
    """Says whether a bare width and height only repeat each box's, to within a pixel."""
    fits = []
    for _, cells in sheet.rows if pair[0] in ("width", "w") else ():
        written = (number_in(columns.cell(cells, name)) for name in (*columns.four, *pair))
        if len(numbers := [number for number in written if number is not None]) == 6:
            left, top, right, bottom = columns.corners(numbers[:4])
            fits.append(max(abs(right - left - numbers[4]), abs(bottom - top - numbers[5])) <= 1)
    return bool(fits) and all(fits)

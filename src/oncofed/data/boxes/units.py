"""Settles whether a file's boxes are in pixels, per cent or shares, and refuses to guess."""

import math
from collections.abc import Sequence
from dataclasses import replace

from oncofed.base.errors import OncofedError
from oncofed.data.boxes.columns import Unit
from oncofed.data.boxes.lesions import BoxFile, Lesion

Size = tuple[int, int]
_WHOLE = {"per cent": 100, "shares": 1}
_OVERSHOOT = 1.05  # of a box that was drawn past the edge
_SMALL_CORNER = 0.5  # of an image's area
_BY_CHANCE = 0.001


def in_pixels(file: BoxFile, lesions: Sequence[Lesion], sizes: Sequence[Size]) -> list[Lesion]:
    """The lesions, in pixels of the size that each was drawn on. sizes: of their images' files."""
    unstated = [(own, size) for own, size in zip(lesions, sizes, strict=True) if not own.unit]
    shown = _unit_of(file, unstated) if file.kind == "table" and unstated else "pixels"

    def converted(lesion: Lesion, size: Size) -> Lesion:
        if (unit := lesion.unit or shown) == "pixels":
            return lesion
        if unit == "shares" and file.may_be_centred:
            raise OncofedError(
                f"The boxes of {file.path} (--boxes) are shares of their images, whose x and y may "
                "be a box's centre, as in YOLO, or its corner. Rename those columns x_center and "
                "y_center, or left and top."
            )
        assert lesion.corners
        across, down = (side / _WHOLE[unit] for side in lesion.drawn_on or size)
        left, top, right, bottom = lesion.corners
        return replace(lesion, corners=(left * across, top * down, right * across, bottom * down))

    return list(map(converted, lesions, sizes))


def _unit_of(file: BoxFile, placed: Sequence[tuple[Lesion, Size]]) -> Unit:
    """What the numbers show, where nothing names their unit."""
    numbers = [
        number for lesion in file.lesions if not lesion.unit for number in lesion.corners or ()
    ]
    drawn_on = [lesion.drawn_on or size for lesion, size in placed]
    if max(numbers) <= _OVERSHOOT:
        return "shares"
    if max(numbers) <= 100 * _OVERSHOOT:
        if file.is_like_label_studios and any(number % 1 for number in numbers):
            return "per cent"
        if _are_huddled([(100, 100)] * len(placed), drawn_on):
            width, height = max(drawn_on)
            raise OncofedError(
                f"No box in {file.path} (--boxes) reaches past 100, on images as large as {width} "
                f"× {height}, so they may be in per cent. Add a column `unit` that says percent "
                "or pixels."
            )
    files = [size for _, size in placed]
    if all(_fits(lesion, size) for lesion, size in placed) and _are_huddled(files, drawn_on):
        raise OncofedError(
            f"{file.path} (--boxes) states larger images than DATA has, but every box fits the "
            "smaller files, so the boxes may have been shrunk already. If so, remove the stated "
            "sizes; if not, give a table with a column `unit` that says pixels."
        )
    return "pixels"


def _fits(lesion: Lesion, size: Size) -> bool:
    assert lesion.corners
    return all(end <= _OVERSHOOT * side for end, side in zip(lesion.corners[2:], size, strict=True))


def _are_huddled(corners: Sequence[Size], images: Sequence[Size]) -> bool:
    """Whether boxes would hardly all lie in top left corners of these sizes by chance."""
    shares = [
        min(across / width, 1) * min(down / height, 1)
        for (across, down), (width, height) in zip(corners, images, strict=True)
    ]
    return math.prod(share for share in shares if share < _SMALL_CORNER) < _BY_CHANCE

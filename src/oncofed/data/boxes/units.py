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
_SIGNIFICANCE = 0.001


def in_pixels(file: BoxFile, lesions: Sequence[Lesion], sizes: Sequence[Size]) -> list[Lesion]:
    """Returns the lesions, in pixels of the size that each was drawn on.

    sizes: of their images' files.
    """
    unstated = [(box, size) for box, size in zip(lesions, sizes, strict=True) if not box.unit]
    inferred = _unit_of(file, unstated) if file.kind == "table" and unstated else "pixels"

    def converted(lesion: Lesion, size: Size) -> Lesion:
        if (unit := lesion.unit or inferred) == "pixels":
            return lesion
        if unit == "shares" and file.may_be_centred:
            raise OncofedError(
                f"The boxes of {file.path} (--boxes) are shares of their images, whose x and y may "
                "be a box's centre, as in YOLO, or its corner. Rename those columns x_center and "
                "y_center, or left and top."
            )
        assert lesion.corners
        x_scale, y_scale = (side / _WHOLE[unit] for side in lesion.drawn_on or size)
        left, top, right, bottom = lesion.corners
        return replace(
            lesion, corners=(left * x_scale, top * y_scale, right * x_scale, bottom * y_scale)
        )

    return list(map(converted, lesions, sizes))


def _unit_of(file: BoxFile, with_sizes: Sequence[tuple[Lesion, Size]]) -> Unit:
    """Infers the unit from the numbers, where nothing names it."""
    numbers = [
        number for lesion in file.lesions if not lesion.unit for number in lesion.corners or ()
    ]
    drawn_on = [lesion.drawn_on or size for lesion, size in with_sizes]
    if max(numbers) <= _OVERSHOOT:
        return "shares"
    if max(numbers) <= 100 * _OVERSHOOT:
        if file.is_like_label_studios and any(number % 1 for number in numbers):
            return "per cent"
        if _crowd_the_corner([(100, 100)] * len(with_sizes), drawn_on):
            width, height = max(drawn_on)
            raise OncofedError(
                f"No box in {file.path} (--boxes) reaches past 100, on images as large as {width} "
                f"× {height}, so they may be in per cent. Add a column `unit` that says percent "
                "or pixels."
            )
    file_sizes = [size for _, size in with_sizes]
    if all(_fits(lesion, size) for lesion, size in with_sizes) and _crowd_the_corner(
        file_sizes, drawn_on
    ):
        raise OncofedError(
            f"{file.path} (--boxes) states larger images than DATA has, but every box fits the "
            "smaller files, so the boxes may have been shrunk already. If so, remove the stated "
            "sizes; if not, give a table with a column `unit` that says pixels."
        )
    return "pixels"


def _fits(lesion: Lesion, size: Size) -> bool:
    assert lesion.corners
    return all(end <= _OVERSHOOT * side for end, side in zip(lesion.corners[2:], size, strict=True))


def _crowd_the_corner(corners: Sequence[Size], images: Sequence[Size]) -> bool:
    """Says whether boxes would hardly all lie in top left corners of these sizes by chance."""
    shares = [
        min(corner_width / width, 1) * min(corner_height / height, 1)
        for (corner_width, corner_height), (width, height) in zip(corners, images, strict=True)
    ]
    return math.prod(share for share in shares if share < _SMALL_CORNER) < _SIGNIFICANCE

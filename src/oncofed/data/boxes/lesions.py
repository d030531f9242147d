"""The lesions that a file of boxes lists, before they are matched to images."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from oncofed.data.boxes.columns import Corners, Unit
from oncofed.data.records import Problem

Kind = Literal["table", "masks", "mini-MIAS", "CBIS-DDSM"]


@dataclass(frozen=True)
class Lesion:
    """One box or mask, as its file states it."""

    where: str  # for messages
    image: str  # as the file names it
    corners: Corners | None = None
    drawn_on: tuple[int, int] | None = None  # the width and height of that image, where stated
    mask: str = ""  # in place of corners: its path, or in CBIS-DDSM the folders that may hold it
    unit: Unit | None = None  # of the corners, where stated


@dataclass
class BoxFile:
    """The lesions that one file or folder lists, and the entries that could not be read."""

    path: Path
    kind: Kind
    lesions: list[Lesion] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    may_be_centred: bool = False  # if its numbers turn out to be shares
    is_like_label_studios: bool = False  # whose numbers are per cent

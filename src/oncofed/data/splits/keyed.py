"""A real site's split under ε, in which no patient has any say in where another goes."""

import hmac
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oncofed.base.grouping import gather
from oncofed.base.wording import counted
from oncofed.data.groups import with_groups
from oncofed.data.records import SPLITS, Image, Split
from oncofed.data.settings import PartitionSettings


def split_by_key(
    images: Sequence[Image], settings: PartitionSettings, key: bytes
) -> tuple[list[Image], list[str]]:
    """The images, grouped by patient ID alone and split by a keyed hash of it; and any warning.

    Stratifying, or joining patients who share a picture, would let one patient move others.
    """
    patients = gather(images, _unit)
    splits = {unit: _split_of(unit, own, settings, key) for unit, own in patients.items()}
    grouped = with_groups(images, ([_unit(image)] for image in images))
    placed = [replace(image, split=splits[_unit(image)]) for image in grouped]
    tied = gather(images, lambda image: image.group or image.info.picture).values()
    if not (parted := sum(len(set(map(_unit, own))) > 1 for own in tied)):
        return placed, []
    return placed, [
        f"{counted(parted, 'set')} of copies or tied images lie under several patient IDs, or "
        "none. Under --epsilon only IDs keep images together, so these are protected less, and "
        "may flatter the test's scores. Give each person one ID."
    ]


def _unit(image: Image) -> str:
    return f"patient {image.patient}" if image.patient else f"picture {image.info.picture}"


def _split_of(unit: str, images: list[Image], settings: PartitionSettings, key: bytes) -> Split:
    given = {image.split for image in images}
    for held_out in SPLITS[1:]:
        if given == {held_out}:
            return held_out
    place = int.from_bytes(hmac.digest(key, ascii(unit).encode(), "sha256")[:8]) / 2**64
    tested = 0 if given == {"train"} else settings.test_share
    ends = np.cumsum([tested, settings.validation_share])
    return SPLITS[::-1][np.searchsorted(ends, place, side="right")]

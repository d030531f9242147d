"""Splits a real site under differential privacy, so that no patient affects where another goes."""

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
    """Groups images by patient ID alone, and splits by its keyed hash. Returns any warning too.

    Stratifying, or joining patients who share a picture, would let one patient move others.
    """
    patients = gather(images, _unit)
    splits = {unit: _split_of(unit, scans, settings, key) for unit, scans in patients.items()}
    grouped = with_groups(images, ([_unit(image)] for image in images))
    assigned = [replace(image, split=splits[_unit(image)]) for image in grouped]
    linked = gather(images, lambda image: image.group or image.info.picture).values()
    if not (n_parted := sum(len(set(map(_unit, group))) > 1 for group in linked)):
        return assigned, []
    return assigned, [
        f"{counted(n_parted, 'set')} of copies or tied images lie under several patient IDs, or "
        "none. Under --epsilon only IDs keep images together, so these are protected less, and "
        "may flatter the test's scores. Give each person one ID."
    ]


def _unit(image: Image) -> str:
    """Returns the privacy unit: the patient, or the picture where there is no ID."""
    return f"patient {image.patient}" if image.patient else f"picture {image.info.picture}"


def _split_of(unit: str, images: list[Image], settings: PartitionSettings, key: bytes) -> Split:
    stated = {image.split for image in images}
    for held_out in SPLITS[1:]:
        if stated == {held_out}:
            return held_out
    draw = int.from_bytes(hmac.digest(key, ascii(unit).encode(), "sha256")[:8]) / 2**64
    test_share = 0 if stated == {"train"} else settings.test_share
    ends = np.cumsum([test_share, settings.validation_share])
    return SPLITS[::-1][np.searchsorted(ends, draw, side="right")]

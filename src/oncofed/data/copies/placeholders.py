"""Finds pictures that stand in for missing ones, such as "no image available"."""

from collections.abc import Sequence

from oncofed.base.grouping import gather
from oncofed.data.copies.matching import share_a_texture
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import SKETCH, load
from oncofed.data.records import BagInfo, Image

_FEWEST_PATIENTS = 3  # two may be one person under two IDs


def placeholders_among(images: Sequence[Image], families: Sequence[int], cache: Cache) -> set[int]:
    """Returns the families that are one unturned picture, under patients with others of their own.

    A data set's augmented copies are turned or zoomed. A person under several IDs has the same
    pictures under each.
    """
    members = gather(range(len(images)), families.__getitem__)
    patients = {
        family: {(images[i].source, images[i].patient) for i in rows if images[i].patient}
        for family, rows in members.items()
    }
    sole_owners = {
        patient for owners in patients.values() if len(owners) == 1 for patient in owners
    }

    def is_one_picture(family: int) -> bool:
        first, *others = {images[i].info.picture: images[i] for i in members[family]}.values()
        return not isinstance(first.info, BagInfo) and all(
            share_a_texture(load(first, cache, SKETCH), load(other, cache, SKETCH))
            for other in others
        )

    return {
        family
        for family, owners in patients.items()
        if len(owners & sole_owners) >= _FEWEST_PATIENTS and is_one_picture(family)
    }

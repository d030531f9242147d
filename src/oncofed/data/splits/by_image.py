"""The transfer study's leak: a random split of images, with no regard for patients or copies.

Validation then holds copies of training images, so its scores are inflated too. The held-out score
rests on fewer images than the inflated one, and perhaps on another share of cancers.
"""

from collections.abc import Sequence
from dataclasses import replace

from oncofed.base.errors import OncofedError
from oncofed.data.records import Image


def ungrouped(images: Sequence[Image]) -> list[Image]:
    """Makes each image a group of its own, numbered by its index."""
    return [replace(image, group=index) for index, image in enumerate(images)]


def regrouped(
    assigned: Sequence[Image], images: Sequence[Image]
) -> tuple[list[Image], list[Image]]:
    """Returns the run's images with their true groups, and the leaky test images beside them.

    `assigned` is `ungrouped(images)`, with sites and splits. Every test image is a leaky one, but
    only those whose whole group fell in the test stay in the run.
    """
    assigned = [replace(image, group=images[image.group].group) for image in assigned]
    seen = {image.group for image in assigned if image.split != "test"}
    leaky = [image for image in assigned if image.split == "test"]
    if leaky and all(image.group in seen for image in leaky):
        raise OncofedError(
            "With split_by_image, every test image has a patient or a copy in training or "
            "validation, so none is left for a held-out score. Raise --test-share, or add "
            "--no-split-by-image."
        )
    return [image for image in assigned if image.split != "test" or image.group not in seen], leaky


def leak_warning(images: Sequence[Image], leaky: Sequence[Image]) -> str:
    held_out = sum(image.split == "test" for image in images)
    return (
        f"split_by_image leaves {len(leaky) - held_out:,} of {len(leaky):,} test images with a "
        "patient or a copy in training or validation. The held-out scores rest on the other "
        f"{held_out:,}, whose share of cancers may differ."
    )

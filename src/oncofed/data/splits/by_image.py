"""The transfer study's leak: a random split of images, with no regard for patients or copies."""

from collections.abc import Sequence
from dataclasses import replace

from oncofed.base.errors import OncofedError
from oncofed.data.records import Image


def ungrouped(images: Sequence[Image]) -> list[Image]:
    """Each image as a group of its own, numbered by its place."""
    return [replace(image, group=place) for place, image in enumerate(images)]


def regrouped(placed: Sequence[Image], images: Sequence[Image]) -> tuple[list[Image], list[Image]]:
    """The run's images with their true groups, and the leaky test images beside them.

    `placed` are `ungrouped(images)`, dealt and split. Every test image is among the leaky ones, but
    only those whose whole group fell in the test stay in the run.
    """
    placed = [replace(image, group=images[image.group].group) for image in placed]
    seen = {image.group for image in placed if image.split != "test"}
    leaky = [image for image in placed if image.split == "test"]
    if leaky and all(image.group in seen for image in leaky):
        raise OncofedError(
            "With split_by_image, every test image has a patient or a copy in training or "
            "validation, so none is left for a held-out score. Raise --test-share, or add "
            "--no-split-by-image."
        )
    return [image for image in placed if image.split != "test" or image.group not in seen], leaky


def how_much_leaks(images: Sequence[Image], leaky: Sequence[Image]) -> str:
    held_out = sum(image.split == "test" for image in images)
    return (
        f"split_by_image leaves {len(leaky) - held_out:,} of {len(leaky):,} test images with a "
        "patient or a copy in training or validation. The held-out scores rest on the other "
        f"{held_out:,}, whose share of cancers may differ."
    )

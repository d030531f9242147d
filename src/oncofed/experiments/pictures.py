"""Writes the few images that a report shows, so that it can be drawn again without the data."""

from typing import Any

import cv2
import numpy as np

from oncofed.experiments.partition import Partition
from oncofed.experiments.run_folder import PICTURES, RunFolder
from oncofed.files import write_bytes

_MOST_SITES, _EACH = 10, 2
_LONGEST_SIDE = 256


def write_picture(pixels: np.ndarray, folder: RunFolder, name: str) -> str:
    """Returns its place within the folder."""
    if (scale := _LONGEST_SIDE / max(pixels.shape[:2])) < 1:
        pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    place = f"{PICTURES}/{name}.jpg"
    write_bytes(folder / place, cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes(), durable=False)
    return place


def write_samples(partition: Partition, folder: RunFolder, prefix: str) -> list[dict[str, Any]]:
    """Two training images of each class at each site, with the site's look."""
    if not partition.study.report_images or len(partition.sites) > _MOST_SITES:
        return []
    written: list[dict[str, Any]] = []
    for site in partition.sites:
        examples = partition.examples([site], "train")
        for label in (0, 1):
            for index in np.flatnonzero(examples.labels == label)[:_EACH]:
                place = write_picture(
                    examples.pixels([index])[0], folder, f"{prefix}-{len(written)}"
                )
                written.append({"site": site, "label": label, "file": place})
    return written

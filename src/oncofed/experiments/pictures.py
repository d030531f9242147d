"""Writes the few images that a report shows, so that it can be drawn again without the data."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from oncofed.data.examples import Examples
from oncofed.data.groups import gather
from oncofed.experiments.partition import Partition
from oncofed.experiments.run_folder import PICTURES, RunFolder
from oncofed.files import write_bytes
from oncofed.metrics.scores import Predictions

if TYPE_CHECKING:
    from oncofed.models.classifier import Classifier

_MOST_SITES, _EACH = 10, 2
_CASES = 3
_LONGEST_SIDE = 448


def write_picture(pixels: np.ndarray, folder: RunFolder, name: str) -> str:
    """Returns its place within the folder."""
    if (scale := _LONGEST_SIDE / max(pixels.shape[:2])) < 1:
        pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    place = f"{PICTURES}/{name}.jpg"
    write_bytes(folder / place, cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes(), durable=False)
    return place


def write_cases(
    examples: list[tuple[Examples, int]],
    found: Predictions,
    model_for: Callable[[str], "Classifier"],
    folder: RunFolder,
) -> list[dict[str, Any]]:
    """The most confident right and wrong calls of each class, one for each patient, with maps.

    examples: where to find the image of each prediction.
    """
    from oncofed.training.explain import heat_of, overlaid

    cases: list[dict[str, Any]] = []
    for label, call in ((1, 1), (1, 0), (0, 0), (0, 1)):
        rows = np.flatnonzero((found.labels == label) & (found.predicted == call))
        surest = sorted(rows, key=found.probabilities.__getitem__, reverse=bool(call))
        for row, *_ in list(gather(surest, found.groups.__getitem__).values())[:_CASES]:
            held, index = examples[row]
            image, pixels = held.images[index], held.pixels([index])[0]
            heat = heat_of(model_for(image.site), pixels)
            both = pixels if heat is None else np.hstack([pixels, overlaid(pixels, heat)])
            place = write_picture(both, folder, f"case-{len(cases) + 1}")
            facts = {"label": label, "predicted": call, "probability": found.probabilities[row]}
            cases.append(facts | {"name": image.path.name, "file": place})
    return cases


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

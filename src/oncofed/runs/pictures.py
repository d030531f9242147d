"""Writes the few images that a report shows, so that it can be drawn again without the data."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from oncofed.base.files import write_bytes
from oncofed.base.grouping import gather
from oncofed.data.examples import Examples
from oncofed.metrics.scores import Predictions
from oncofed.runs.folder import PICTURES, RunFolder
from oncofed.runs.partition import Partition
from oncofed.runs.results.grid import SamplePicture
from oncofed.runs.results.model import Case
from oncofed.targets import target_for

if TYPE_CHECKING:
    from oncofed.models.classifier import Classifier

_MOST_SITES, _PER_CLASS = 10, 2
CASES = 3  # of each kind
_LONGEST_SIDE = 448


def write_picture(pixels: np.ndarray, folder: RunFolder, name: str) -> str:
    """Writes a small JPEG, and returns its place within the folder."""
    if (scale := _LONGEST_SIDE / max(pixels.shape[:2])) < 1:
        pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    place = f"{PICTURES}/{name}.jpg"
    write_bytes(folder / place, cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes(), durable=False)
    return place


def write_cases(
    tests: Sequence[Examples],
    predictions: Predictions,
    model_for: Callable[[str], "Classifier"],
    folder: RunFolder,
) -> list[Case]:
    """Writes the most confident right and wrong calls of each class, one a patient, with maps.

    tests: the images, in the order of the predictions.
    """
    from oncofed.modalities import modality_of  # imports torch

    examples = [(test, index) for test in tests for index in range(len(test))]
    cases: list[Case] = []
    target = target_for(predictions.classes)
    explained = target.explained_labels(predictions.predicted)
    probabilities = predictions.probability_of(explained)
    calls = list(
        zip(
            predictions.labels.tolist(),
            predictions.predicted.tolist(),
            probabilities.tolist(),
            strict=True,
        )
    )
    for rows in target.most_confident(calls):
        for row, *_ in list(gather(rows, predictions.groups.__getitem__).values())[:CASES]:
            (test, index), (label, call, probability) = examples[row], calls[row]
            image = test.images[index]
            picture = modality_of(model_for(image.site)).explanation(
                test, index, int(explained[row])
            )
            if picture is None:
                return []  # a slide's map is for `predict --explain`
            place = write_picture(picture, folder, f"case-{len(cases) + 1}")
            cases.append(
                Case(
                    label=label,
                    predicted=call,
                    probability=probability,
                    name=image.path.name,
                    file=place,
                )
            )
    return cases


def write_samples(partition: Partition, folder: RunFolder, prefix: str) -> list[SamplePicture]:
    """Writes two training images of each class at each site, with the site's look."""
    is_shown = partition.study.report_images and len(partition.sites) <= _MOST_SITES
    if not is_shown or partition.signature.bags or partition.signature.classes:
        return []
    written: list[SamplePicture] = []
    for site in partition.sites:
        examples = partition.examples([site], "train")
        for label in (0, 1):
            for index in np.flatnonzero(examples.labels == label)[:_PER_CLASS]:
                place = write_picture(
                    examples.pixels([index])[0], folder, f"{prefix}-{len(written)}"
                )
                written.append(SamplePicture(site=site, label=label, file=place))
    return written

"""Writes the few images that a report shows, so that it can be drawn again without the data."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from oncofed.base.files import write_bytes
from oncofed.base.grouping import gather
from oncofed.data.examples import Examples
from oncofed.data.images.heat import overlaid
from oncofed.metrics.scores import Predictions
from oncofed.runs.folder import PICTURES, RunFolder
from oncofed.runs.partition import Partition
from oncofed.runs.results.grid import SamplePicture
from oncofed.runs.results.model import Case

if TYPE_CHECKING:
    from oncofed.models.classifier import Classifier, ImageClassifier

_MOST_SITES, _EACH = 10, 2
CASES = 3  # of each kind
_KINDS = ((1, 1), (1, 0), (0, 0), (0, 1))  # label and call
_LONGEST_SIDE = 448


def write_picture(pixels: np.ndarray, folder: RunFolder, name: str) -> str:
    """Writes a small JPEG, and returns its place within the folder."""
    if (scale := _LONGEST_SIDE / max(pixels.shape[:2])) < 1:
        pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    place = f"{PICTURES}/{name}.jpg"
    write_bytes(folder / place, cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes(), durable=False)
    return place


def surest(cases: Sequence[tuple[int, int, float]], classes: int) -> list[list[int]]:
    """The places of each kind of case, the most confident first.

    cases: label, call, and the probability of cancer or of the call. classes: how many are named.
    """
    if not classes:
        kinds = [[n for n, case in enumerate(cases) if case[:2] == kind] for kind in _KINDS]
        return [sorted(own, key=lambda n: cases[n][2] * (-1) ** cases[n][1]) for own in kinds]
    places = sorted(
        range(len(cases)), key=lambda n: (cases[n][0], cases[n][0] != cases[n][1], -cases[n][2])
    )
    return list(gather(places, lambda n: (cases[n][0], cases[n][0] == cases[n][1])).values())


def write_cases(
    tests: Sequence[Examples],
    found: Predictions,
    model_for: Callable[[str], "Classifier"],
    folder: RunFolder,
) -> list[Case]:
    """Writes the most confident right and wrong calls of each class, one a patient, with maps.

    tests: the images, in the order of the predictions.
    """
    from oncofed.models.classifier import ImageClassifier

    examples = [(held, index) for held in tests for index in range(len(held))]
    cases: list[Case] = []
    given = found.probabilities
    given = given[np.arange(len(given)), found.predicted] if found.classes else given
    calls = list(zip(found.labels.tolist(), found.predicted.tolist(), given.tolist(), strict=True))
    for rows in surest(calls, len(found.classes)):
        for row, *_ in list(gather(rows, found.groups.__getitem__).values())[:CASES]:
            (held, index), (label, call, probability) = examples[row], calls[row]
            image = held.images[index]
            if not isinstance(model := model_for(image.site), ImageClassifier):
                return []  # a slide's map is for `predict --explain`
            both = _explained(model, held, index, call if found.classes else 1)
            place = write_picture(both, folder, f"case-{len(cases) + 1}")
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


def _explained(model: "ImageClassifier", held: Examples, index: int, toward: int) -> np.ndarray:
    from oncofed.models.classifier import LesionClassifier
    from oncofed.models.gradcam import heat_of
    from oncofed.training.features import patches_of_pixels
    from oncofed.training.lesions import attention_on, with_marks

    pixels = held.pixels([index])[0]
    if isinstance(model, LesionClassifier):
        attention = attention_on(model, patches_of_pixels(model, pixels[None])[0])
        return with_marks(*held.whole(index), pixels, attention)
    heat = heat_of(model, pixels, toward)
    return pixels if heat is None else np.hstack([pixels, overlaid(pixels, heat)])


def write_samples(partition: Partition, folder: RunFolder, prefix: str) -> list[SamplePicture]:
    """Writes two training images of each class at each site, with the site's look."""
    is_shown = partition.study.report_images and len(partition.sites) <= _MOST_SITES
    if not is_shown or partition.signature.bags or partition.signature.classes:
        return []
    written: list[SamplePicture] = []
    for site in partition.sites:
        examples = partition.examples([site], "train")
        for label in (0, 1):
            for index in np.flatnonzero(examples.labels == label)[:_EACH]:
                place = write_picture(
                    examples.pixels([index])[0], folder, f"{prefix}-{len(written)}"
                )
                written.append(SamplePicture(site=site, label=label, file=place))
    return written

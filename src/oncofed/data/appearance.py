"""A few numbers for how images look, to notice ones unlike any that a model was trained on."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from oncofed.data.examples import Examples
from oncofed.data.images.cache import Arrays

MEASURES = 9
_MOST_IMAGES = 200
_LEAST_DEVIATION = 0.02
_FAR = 3  # deviations, as the root mean square over the measures
Appearance = tuple[list[float], list[float]]  # of one site: each measure's mean and deviation


def measures_of(examples: Examples) -> np.ndarray:
    """Measures colours, contrast, extremes and detail in a sample, as (images, MEASURES)."""
    rows = [
        examples.cache.arrays(("appearance", *examples.describe(i)), partial(_measure, examples, i))
        for i in np.linspace(0, len(examples) - 1, min(len(examples), _MOST_IMAGES), dtype=int)
    ]
    return np.array([row["measures"] for row in rows]).reshape(-1, MEASURES)


def _measure(examples: Examples, index: int) -> Arrays:
    pixels = examples.pixels([index])[0].astype(np.float32) / 255
    planes = np.ascontiguousarray(np.moveaxis(pixels, 2, 0))  # far quicker to reduce
    grey = planes.mean(axis=0)
    tones = grey.std(), np.ptp(planes, axis=0).mean(), (grey < 0.1).mean(), (grey > 0.9).mean()
    detail = (abs(grey - cv2.GaussianBlur(grey, (0, 0), sigma)).mean() for sigma in (1, 4))
    measures = [*planes.mean(axis=(1, 2)), *tones, *(np.log(d + 1e-3) / 5 for d in detail)]
    return {"measures": np.array(measures, float)}


def appearance_of(examples: Examples) -> Appearance:
    measures = measures_of(examples)
    return measures.mean(axis=0).round(3).tolist(), measures.std(axis=0).round(3).tolist()


def share_unlike(examples: Examples, sites: Sequence[Appearance]) -> float:
    """The share of the images that are far from every site."""
    means, deviations = np.swapaxes(sites, 0, 1)
    gaps = (measures_of(examples)[:, None] - means) / deviations.clip(_LEAST_DEVIATION)
    return float((np.sqrt((gaps**2).mean(axis=2)).min(axis=1) > _FAR).mean())

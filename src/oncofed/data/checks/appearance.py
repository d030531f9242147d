"""A few numbers for how images look, to notice ones unlike any that a model was trained on."""

from collections.abc import Sequence

import cv2
import numpy as np

from oncofed.data.examples import Examples
from oncofed.data.images.cache import Arrays

MEASURES = 9
_MOST_IMAGES = 200
_LEAST_DEVIATION = 0.02
_FAR = 3  # deviations, as the root mean square over the measures
_MANY = 0.25  # of the images
_SATURATION = 4  # its place among the measures
_FEWEST_FOR_STAIN = 20
_LEAST_OF_STAIN = (0.004, 0.004, 0.05)  # deviations
_SHIFTED = 1.2  # deviations. One class of colon tissue alone lies up to 0.9 from both together.
_BY_CHANCE = 16  # χ² with three degrees of freedom, once in a thousand
Appearance = tuple[list[float], list[float]]  # of one site: each measure's mean and deviation


def sample_of(images: int) -> np.ndarray:
    """The places of those that are measured."""
    return np.linspace(0, images - 1, min(images, _MOST_IMAGES), dtype=int)


def measures_of(examples: Examples) -> np.ndarray:
    """Those of a sample, as (images, MEASURES)."""

    def stored(index: int) -> Arrays:
        key = "appearance", *examples.describe(index)
        return examples.cache.arrays(key, lambda: {"all": measured(examples.pixels([index])[0])})

    return np.array([stored(i)["all"] for i in sample_of(len(examples))]).reshape(-1, MEASURES)


def measured(rgb: np.ndarray) -> np.ndarray:
    """An image's mean red, green and blue; its contrast, saturation and extremes; its detail."""
    planes = np.ascontiguousarray(np.moveaxis(rgb, 2, 0)).astype(np.float32) / 255
    grey = planes.mean(axis=0)
    tones = grey.std(), np.ptp(planes, axis=0).mean(), (grey < 0.1).mean(), (grey > 0.9).mean()
    detail = (abs(grey - cv2.GaussianBlur(grey, (0, 0), sigma)).mean() for sigma in (1, 4))
    logs = (np.log(amount + 1e-3) / 5 for amount in detail)
    return np.array([*planes.mean(axis=(1, 2)), *tones, *logs], float)


def appearance_of(examples: Examples) -> Appearance:
    measures = measures_of(examples)
    return measures.mean(axis=0).round(3).tolist(), measures.std(axis=0).round(3).tolist()


def alarm_on(measures: np.ndarray, sites: Sequence[Appearance], images: str) -> str | None:
    """Whether a sample is unlike the sites that trained a model. images: what it was taken of."""
    if not (len(sites) and len(measures)):
        return None
    means, deviations = np.swapaxes(sites, 0, 1)
    gaps = (measures[:, None] - means) / deviations.clip(_LEAST_DEVIATION)
    if (share := (np.sqrt((gaps**2).mean(axis=2)).min(axis=1) > _FAR).mean()) > _MANY:
        return (
            f"About {share:.0%} of {images} look unlike anything that the model was trained on, in "
            "colour, contrast or detail. Check that they are of the same kind, and not inverted."
        )
    if _is_stained_otherwise(measures, means):
        return (
            f"The stain or colour of {images} is unlike that of every site that trained the model, "
            "which can cost it many cancers. `oncofed adapt` fits it to a few labelled ones."
        )
    return None


def _is_stained_otherwise(measures: np.ndarray, means: np.ndarray) -> bool:
    """A shift that hides in each image's own variety can still be plain in their mean colour."""
    if len(measures) < _FEWEST_FOR_STAIN or measures[:, _SATURATION].mean() < _LEAST_DEVIATION:
        return False
    colours, known = measures[:, :3], np.vstack([means, means.mean(axis=0)])[:, :3]
    spread = np.cov(_stain_of(colours).T) + np.diag(_LEAST_OF_STAIN) ** 2
    gaps = _stain_of(colours.mean(axis=0)) - _stain_of(known)
    distance = (gaps @ np.linalg.inv(spread) * gaps).sum(axis=1).min()  # Mahalanobis's, squared
    return bool(distance > _SHIFTED**2 + _BY_CHANCE / len(measures))


def _stain_of(colours: np.ndarray) -> np.ndarray:
    """The shares of red and of green in the optical density, and the log of that."""
    densities = -np.log(colours.clip(0.01, 0.99))
    total = densities.sum(axis=-1, keepdims=True)
    return np.concatenate([densities[..., :2] / total, np.log(total)], axis=-1)

"""Measures how images look, to detect ones unlike any that a model was trained on."""

from collections.abc import Sequence

import cv2
import numpy as np

from oncofed.data.examples import Examples
from oncofed.data.images.cache import Arrays

MEASURES = 9
_MOST_IMAGES = 200
_LEAST_DEVIATION = 0.02
_OUTLIER_DISTANCE = 3  # standard deviations, as the root mean square over the measures
_MOST_OUTLIERS = 0.25  # as a share of the images
_SATURATION = 4  # its index among the measures
_FEWEST_FOR_STAIN = 20
_LEAST_STAIN_DEVIATIONS = (0.004, 0.004, 0.05)
# In standard deviations. One class of colon tissue alone lies up to 0.9 from both together.
_STAIN_SHIFT = 1.2
_CRITICAL_CHI2 = 16  # χ² with three degrees of freedom, at p = 0.001
Appearance = tuple[list[float], list[float]]  # of one site: each measure's mean and deviation


def sample_of(images: int) -> np.ndarray:
    """Returns the indices of the evenly spaced images that are measured. images: their number."""
    return np.linspace(0, images - 1, min(images, _MOST_IMAGES), dtype=int)


def measures_of(examples: Examples) -> np.ndarray:
    """Returns the measures of a sample of the examples, as (images, MEASURES)."""

    def stored(index: int) -> Arrays:
        key = "appearance", *examples.describe(index)
        return examples.cache.arrays(key, lambda: {"all": measured(examples.pixels([index])[0])})

    return np.array([stored(i)["all"] for i in sample_of(len(examples))]).reshape(-1, MEASURES)


def measured(rgb: np.ndarray) -> np.ndarray:
    """Measures an image's mean red, green and blue, contrast, saturation, extremes and detail."""
    planes = np.ascontiguousarray(np.moveaxis(rgb, 2, 0)).astype(np.float32) / 255
    grey = planes.mean(axis=0)
    tones = grey.std(), np.ptp(planes, axis=0).mean(), (grey < 0.1).mean(), (grey > 0.9).mean()
    detail = (abs(grey - cv2.GaussianBlur(grey, (0, 0), sigma)).mean() for sigma in (1, 4))
    logs = (np.log(amount + 1e-3) / 5 for amount in detail)
    return np.array([*planes.mean(axis=(1, 2)), *tones, *logs], float)


def appearance_of(examples: Examples) -> Appearance:
    measures = measures_of(examples)
    return measures.mean(axis=0).round(3).tolist(), measures.std(axis=0).round(3).tolist()


def domain_shift_warning(
    measures: np.ndarray, sites: Sequence[Appearance], images: str
) -> str | None:
    """Warns if a sample is unlike the sites that trained a model. images: words for its source."""
    if not (len(sites) and len(measures)):
        return None
    means, deviations = np.swapaxes(sites, 0, 1)
    gaps = (measures[:, None] - means) / deviations.clip(_LEAST_DEVIATION)
    if (
        share := (np.sqrt((gaps**2).mean(axis=2)).min(axis=1) > _OUTLIER_DISTANCE).mean()
    ) > _MOST_OUTLIERS:
        return (
            f"About {share:.0%} of {images} look unlike anything that the model was trained on, in "
            "colour, contrast or detail. Check that they are of the same kind, and not inverted."
        )
    if _is_stained_otherwise(measures, means):
        return (
            f"The stain or colour of {images} is unlike that of every site that trained the model, "
            "which can cost it many cases. `oncofed adapt` fits it to a few labelled ones."
        )
    return None


def _is_stained_otherwise(measures: np.ndarray, means: np.ndarray) -> bool:
    """Tests the sample's mean colour, which shows a shift too small to see in single images."""
    if len(measures) < _FEWEST_FOR_STAIN or measures[:, _SATURATION].mean() < _LEAST_DEVIATION:
        return False
    colours, known = measures[:, :3], np.vstack([means, means.mean(axis=0)])[:, :3]
    spread = np.cov(_stain_of(colours).T) + np.diag(_LEAST_STAIN_DEVIATIONS) ** 2
    gaps = _stain_of(colours.mean(axis=0)) - _stain_of(known)
    distance = (gaps @ np.linalg.inv(spread) * gaps).sum(axis=1).min()  # squared Mahalanobis
    return bool(distance > _STAIN_SHIFT**2 + _CRITICAL_CHI2 / len(measures))


def _stain_of(colours: np.ndarray) -> np.ndarray:
    """Returns the shares of red and green in the total optical density, and that total's log."""
    densities = -np.log(colours.clip(0.01, 0.99))
    total = densities.sum(axis=-1, keepdims=True)
    return np.concatenate([densities[..., :2] / total, np.log(total)], axis=-1)

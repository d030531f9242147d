"""Tells which slides' features a model cannot be trusted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
import torch

from oncofed.base.wording import counted, some_of, with_details
from oncofed.data.records import ImageInfo
from oncofed.data.slides.bags import moments_of
from oncofed.data.slides.kinds import is_foreign
from oncofed.models.bags import BagClassifier

_FAR_TILES = 3  # deviations, as the root mean square over features. TCGA's slides reach 1.2.
_UNLIKE_SIZE, _IMPOSSIBLE_SIZE = 3, 10  # times larger or smaller than is usual
_IMPOSSIBLE_LOGIT = 100  # a private head sets the classes' means at most 12 apart
_FEWEST_SLIDES = 3  # whose median can stand for the usual size
_CURE = "Check that the same encoder made them, at the same scale, and that nothing rescaled them."


@dataclass(frozen=True)
class TileSummary:
    """The statistics of one slide's features by which their plausibility is judged."""

    size: float  # the root mean square of a slide's features
    is_far: bool  # from the tiles of training, where the model knows those
    logit_range: float  # of its mean tile, before calibration


@dataclass(frozen=True)
class FeatureProblem:
    problem: str
    voids_the_score: bool


def summary_of(model: BagClassifier, bag: ImageInfo) -> TileSummary:
    (mean, square), is_far = moments_of(bag), False
    known, deviation = (buffer.cpu().numpy() for buffer in (model.tile_mean, model.tile_deviation))
    if _training_size(model):
        distance = np.mean((square - 2 * mean * known + known**2) / deviation**2) ** 0.5
        is_far = bool(distance > _FAR_TILES) or is_foreign(mean, known, deviation)
    with torch.no_grad():
        logits = model(model.tile_mean.new_tensor(mean[None]))
    return TileSummary(float(square.mean() ** 0.5), is_far, float(logits.max() - logits.min()))


def feature_problems(
    model: BagClassifier, slides: Sequence[TileSummary]
) -> list[FeatureProblem | None]:
    """Judges each slide against the tiles of training.

    A model that was trained under ε does not know those. Its slides are judged by their logits,
    and against each other.
    """
    if usual := _training_size(model):
        return [_by_size(slide, usual, "training") or _by_distance(slide) for slide in slides]
    doubts = [_by_logits(slide) for slide in slides]
    sizes = [slide.size for slide, doubt in zip(slides, doubts, strict=True) if not doubt]
    if len(sizes) < _FEWEST_SLIDES:
        return doubts
    usual = median(sizes)
    return [
        _by_size(slide, usual, "the other slides") or doubt
        for slide, doubt in zip(slides, doubts, strict=True)
    ]


def alarm_on_slides(names: Sequence[str]) -> list[str]:
    alarm = with_details(
        f"The tiles of {counted(len(names), 'slide')} are unlike anything that the model was "
        "trained on, so do not trust their scores. Check the tissue and the stain, and that the "
        "same encoder made them, at the same scale.",
        some_of(names),
    )
    return [alarm] if names else []


def _training_size(model: BagClassifier) -> float | None:
    """Returns the root mean square of the training tiles' features, or None if never measured."""
    mean, deviation = model.tile_mean.double(), model.tile_deviation.double()
    # A deviation of 1 stands in for a constant feature's, and the least for all below a floor.
    is_measured = (deviation != 1) & (deviation > deviation.min())
    return float((mean**2 + is_measured * deviation**2).mean().sqrt()) or None


def _by_size(slide: TileSummary, usual: float, whose: str) -> FeatureProblem | None:
    if not slide.size:
        return FeatureProblem("its features are all 0. Extract them anew.", True)
    smaller, larger = sorted((slide.size, usual))
    if larger <= _UNLIKE_SIZE * smaller:
        return None
    how = f"{larger / smaller:,.0f} times {'larger' if slide.size > usual else 'smaller'}"
    problem = f"its features are about {how} than those of {whose}. {_CURE}"
    return FeatureProblem(problem, larger > _IMPOSSIBLE_SIZE * smaller)


def _by_distance(slide: TileSummary) -> FeatureProblem | None:
    problem = "its tiles are unlike those of training, so do not trust its score."
    return FeatureProblem(f"{problem} {_CURE}", False) if slide.is_far else None


def _by_logits(slide: TileSummary) -> FeatureProblem | None:
    if slide.logit_range <= _IMPOSSIBLE_LOGIT:
        return None if slide.size else _by_size(slide, 1, "")
    problem = f"its features give log odds of {slide.logit_range:,.0f}, so they are far too large."
    return FeatureProblem(f"{problem} {_CURE}", True)

"""Finds the labelled images on which a model would withhold its call, and words that."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from oncofed.base.wording import counted, listed
from oncofed.data.examples import Examples
from oncofed.modalities import modality_of
from oncofed.models.classifier import Classifier
from oncofed.models.input_check import InputCheck, Problem, distances_of, problems_of, sharpness

_AT_ONCE = 64  # images
_FEWEST_FOR_A_SHIFT = 10
_TOO_MANY, _MOST_STRAYS = 0.1, 4  # a share of the images; and a number, for a small set
_IN_BRIEF = {
    Problem.BLANK: "blank",
    Problem.BLURRED: "too blurred",
    Problem.UNLIKE: "unlike the training images",
}


def judged(
    pixels: np.ndarray, features: np.ndarray, check: InputCheck | None
) -> tuple[list[Problem], list[Tensor]]:
    """Returns each image's problem, and where it lies if the model has a check."""
    images, rows = torch.tensor(pixels), torch.tensor(features)
    problems = list(map(Problem, problems_of(images, rows, check).tolist()))
    return problems, list(check.standardised(rows)) if check else []


def judged_examples(
    model: Classifier, examples: Examples, check: InputCheck | None, stored_as: str | None
) -> tuple[list[Problem], list[Tensor]]:
    """Does the same for examples. With a check, their features must be in the cache."""
    problems, places = list[Problem](), list[Tensor]()
    for start in range(0, len(examples), _AT_ONCE):
        batch = range(start, min(start + _AT_ONCE, len(examples)))
        features = (
            modality_of(model).features(examples, batch, stored_as)
            if check
            else np.zeros((len(batch), 1))
        )
        more, further = judged(examples.pixels(batch), features, check)
        problems += more
        places += further
    return problems, places


def alarm_on_shift(
    problems: Sequence[Problem], places: Sequence[Tensor], check: InputCheck | None, whose: str
) -> str | None:
    """Warns of a set of images that is unlike training as a whole. whose: words for them."""
    if not check or len(problems) < _FEWEST_FOR_A_SHIFT:
        return None
    n_strange = sum(problem > Problem.BLANK for problem in problems)
    is_often = n_strange > max(_TOO_MANY * len(problems), _MOST_STRAYS)
    if not (is_often or check.is_shifted(torch.stack(list(places)))):
        return None
    return (
        f"As a whole, {whose} are unlike those that trained the model, as another device's or "
        "another kind would be. So its threshold may not hold for any of them. `oncofed adapt` "
        "fits it to a few labelled ones."
    )


def in_brief(problems: Sequence[Problem]) -> str | None:
    """Says how many of an evaluation's images would get no call."""
    if not (counts := Counter(filter(None, problems))):
        return None
    parts = [
        f"{number:,} {'is' if number == 1 else 'are'} {_IN_BRIEF[problem]}"
        for problem, number in sorted(counts.items())
    ]
    return (
        f"`oncofed predict` would make no call on {counted(counts.total(), 'image')}: "
        f"{listed(parts)}. The scores include them, so that no hard case drops out. The column "
        "problem of predictions.csv marks each."
    )


def widened(check: InputCheck, model: Classifier, examples: Examples, stored_as: str) -> InputCheck:
    """Moves the limits out, as far as a new hospital's usual image lies from training's."""
    places = torch.stack(judged_examples(model, examples, check, stored_as)[1])
    usual = float(distances_of(places).median())
    shift = round(max(usual - check.usual_distance, 0), 1)
    limits = {name: getattr(check, name) + shift for name in ("usual_distance", "most_distance")}
    limits["usual_offset"] = round(check.model_copy(update=limits).offset_of(places), 1)
    if check.least_sharpness is not None:
        each = [sharpness(torch.tensor(examples.pixels([i]))) for i in range(len(examples))]
        least = round(float(torch.cat(each).median()) - 1, 1)
        limits["least_sharpness"] = min(check.least_sharpness, least)
    return check.model_copy(update=limits)

"""The recipes: sets of defaults for the settings that have none of their own.

`benchmarks/quality.py` repeats the comparisons behind `robust`, with `heads`, `rounds`, `tuning`
and `weights`:

- The closed-form head is what finds rare cancers. Where they were 4% of the images, a few rounds
  of `paper` found none.
- Rounds on top of that head seldom gained clearly. Where settings tied, the cheaper one is the
  default: 160 pixels, three frozen stages, and FedAvg.
- The pooling is multiscale because the middle stages carry tissue's texture better than the last.
- The adjusted loss showed no gain. It stays because it keeps a model from learning a site's
  cancer rate.
- On tissue, the preset `histopathology` led `robust`, at several times the cost.

The head `pytorch` starts 25 times as large as `random` in ResNet-18, and so learns sooner at low
rates. After 12 epochs on tissue at a rate of 3e-5, `random` still called everything cancer, while
`pytorch` had a weighted F1 of 0.88.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from oncofed.base.settings import lower_case
from oncofed.data.settings import Preparation, SlideSettings, box_files
from oncofed.models.hub.known import known_encoder
from oncofed.models.hub.names import is_published, model_name

FULL_PATIENCE, BRIEF_PATIENCE = 5, 2
RECIPES: dict[str, dict[str, Any]] = {
    "robust": {
        "image_size": Preparation.model_fields["image_size"].default,
        "pooling": "multiscale",
        "head": "closed-form",
        "lr": 1e-4,
        "warmup_steps": 10,
        "loss": "adjusted",
        "batchnorm": "frozen",
        "frozen_stages": 3,
        "keep": "best",
        "patience": FULL_PATIENCE,
        "threshold": "balanced",
        "calibrate": True,
    },
    "paper": {
        "image_size": 224,
        "pooling": "last",
        "head": "random",
        "lr": 1e-3,
        "warmup_steps": 0,
        "loss": "plain",
        "batchnorm": "shared",
        "frozen_stages": 0,
        "keep": "last",
        "patience": 0,
        "threshold": "half",
        "calibrate": False,
    },
}
MOST_FEATURES_SENT = 2048  # whose products take 17 MB
# Noise in the products grows with the number of features. Chosen on skin lesions, at ε = 3.
_MOST_FEATURES_UNDER_EPSILON = 576
RECIPES["auto"] = RECIPES["robust"] | {
    "patience": BRIEF_PATIENCE,
    "most_features": MOST_FEATURES_SENT,
}
_OF_A_FINDER = 3e-3  # the head's penalty, which a hundred validation films would choose by luck

_FROM_SCRATCH = {"lr": 1e-3, "batchnorm": "shared", "frozen_stages": 0}  # nothing worth freezing
# A published encoder is made to be used as it is, and its licence may bar sharing changed weights.
_PUBLISHED = {"image_size": 224, "pooling": "tokens", "frozen_stages": "all"}
# Only the head is fitted, and its penalty needs no validation patients.
_FOR_SURVIVAL = {"rounds": 0, "validation_share": 0, "head": "closed-form", "batchnorm": "frozen"}
# Under ε nothing is chosen on validation, and no statistics of a batch are sent.
UNDER_EPSILON = {"keep": "last", "patience": 0, "batchnorm": "frozen"}


def recipe_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the defaults that suit the settings given, which need not have been checked."""

    def word(key: str) -> str:
        return str(given.get(key) or "").strip().lower()

    values = _base_values(given, word) | _makers_values(given, word)
    if box_files(given.get("boxes")):
        values = values | {"pooling": "lesions"}
    if has_a_finder := finds_lesions(given) or word("pooling") == "masses":
        values = values | {"frozen_stages": "all"}
    if given.get("time_column") and given.get("event_column"):
        values = values | _FOR_SURVIVAL
    elif word("recipe") == "auto":
        # Sites that were dealt their images at random have nothing of their own to learn.
        values = values | {"personal_heads": not (given.get("sites") or given.get("scenario"))}
        if has_a_finder and given.get("epsilon") is None:
            values = values | {"head_strength": _OF_A_FINDER}
    has_a_head = (word("head") or values["head"]) == "closed-form"
    if given.get("label_columns") and has_a_head:  # rounds would read the images for each outcome
        values = values | {"rounds": 0}
    if given.get("epsilon") is None:
        return values
    if word("recipe") == "auto":
        values = values | {"most_features": _MOST_FEATURES_UNDER_EPSILON}
    # Rounds take half of the budget from the head, and on few patients give little back.
    return values | UNDER_EPSILON | ({"rounds": 0} if has_a_head else {})


def finds_lesions(given: Mapping[str, Any]) -> bool:
    return bool(box_files(given.get("boxes"))) or lower_case(given.get("pooling")) == "lesions"


def _makers_values(given: Mapping[str, Any], word: Callable[[str], str]) -> dict[str, Any]:
    """Returns the size, scale and pooling that the makers of a known encoder state."""
    if not (known := known_encoder(str(model_name(given.get("model"))))):
        return {"tile_microns": SlideSettings.model_fields["tile_microns"].default}
    width = known.image_size
    with suppress(KeyError, ValueError):  # a malformed size is left for validation to explain
        width = Preparation(image_size=given["image_size"]).width_and_height[0]
    microns = round(known.microns_per_pixel * width, 2)
    values = {"image_size": known.image_size, "tile_microns": microns}
    return values if word("recipe") == "paper" else values | {"pooling": known.pooling}


def _base_values(given: Mapping[str, Any], word: Callable[[str], str]) -> dict[str, Any]:
    values = RECIPES.get(word("recipe"), RECIPES["robust"])
    if is_published(str(model_name(given.get("model")))) and values is not RECIPES["paper"]:
        values = values | _PUBLISHED
    if word("weights") == "none":
        return values | _FROM_SCRATCH
    if word("weights") == "torchvision" and values["head"] == "random":
        values = values | {"head": "pytorch"}  # as in the studies that these weights are for
    return values | {"lr": 1e-3} if word("optimizer") == "sgd" else values

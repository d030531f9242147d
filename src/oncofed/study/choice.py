"""The recipe auto's choice of the encoder, the size and the preparation.

It rests on the kind and the size of the images, and never on a label or a score. docs/results.md
has what each choice is worth. A site or a split that was set apart for the test is not looked at.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oncofed.base.progress import announce
from oncofed.base.settings import lower_case
from oncofed.data.settings import Preparation
from oncofed.models.hub.names import DEFAULT_ENCODER
from oncofed.study.given import GivenSettings
from oncofed.study.recipes import BRIEF_PATIENCE, FULL_PATIENCE, finds_lesions
from oncofed.study.schema import Study
from oncofed.study.settings import InspectSettings

if TYPE_CHECKING:
    from oncofed.data.checks.image_kind import Glance

_WITH_BOXES = "facebook/dinov2-base"
_CHOSEN = ("model", "image_size", "pooling", "crop_breast")
_PATCH = 14  # pixels along a side of the encoder's
_FILM = {"image_size": "252x448", "crop_breast": True}
# The side of a square with as many pixels as the encoder is given. Its time grows with those.
_LEAST_SIDE, _USUAL_SIDE, _SIDE_OF_FEW, _FEW = 112, 154, 224, 1000
_MOST_STRETCH = 2  # of the longer side over the shorter
# Each of these asks for a network that is trained, or for a ResNet's layers, unless it has one of
# the values that are listed.
_OF_FINE_TUNING: dict[str, tuple[object, ...]] = {
    "weights": ("imagenet",),
    "head": ("closed-form",),
    "batchnorm": ("frozen",),
    "frozen_stages": ("all",),
    "pooling": ("tokens", "depths", "lesions", "masses"),
    "compress": (False,),
    **dict.fromkeys(("rotation", "flips", "zoom", "contrast"), ()),
}


@dataclass(frozen=True)
class Choice:
    """Settings for one kind of example, and the reason for them."""

    settings: dict[str, Any]
    reason: str  # completes "Chose ENCODER at SIZE, ..."


def with_recipe(given: GivenSettings, begun: Mapping[str, Any] | None) -> GivenSettings:
    """Makes auto the recipe, unless the user or the run that has begun has another."""
    recipe = begun["recipe"] if begun else "auto"
    return GivenSettings({"recipe": recipe} | given.values, given.files)


def with_choice(
    given: GivenSettings, begun: Mapping[str, Any] | None, *, has_data: bool = True
) -> GivenSettings:
    """Adds what the recipe auto chooses, and says so. A run that has begun keeps its choice.

    has_data: the study's DATA is at hand, which a real federation's is not.
    """
    given = with_recipe(given, begun)
    if not (study := given.study()).rules.chooses_encoder:
        return given
    if begun:
        is_chosen = "model" not in given.values and begun["model"] in (DEFAULT_ENCODER, _WITH_BOXES)
        kept = {name: begun[name] for name in ("patience", *_CHOSEN * is_chosen)}
        return GivenSettings(kept | given.values, given.files)
    from oncofed.data.checks.image_kind import Glance, glance_at  # which imports numpy

    of_one = study.labelled_by(study.label_column or next(iter(study.label_columns), None))
    glance = glance_at(study.data, of_one, study.test_only) if has_data else Glance()
    if has_data and not glance.n_files:  # which the survey will explain
        return given
    choice = choice_for(glance, given.values)
    chosen = dict(choice.settings)
    has_bags = glance.kind in ("slides", "features") or study.bag  # whose attention learns slowly
    if _asks_for("rounds", given, study):
        chosen["patience"] = 0
    elif (has_bags or _asks_for("method", given, study)) and not study.epsilon:
        chosen["patience"] = FULL_PATIENCE
    given = GivenSettings(chosen | given.values, given.files)
    if choice.reason:
        announce(in_words(choice, given.study()))
    if glance.kind == "mammograms" and "crop_breast" not in given.values:
        announce(
            "These look like mammograms, and this run reads them whole, with any labels on the "
            "film. Add --crop-breast, or leave the choice of the model to oncofed."
        )
    return given


def with_chosen_preparation(
    settings: InspectSettings, data: Sequence[Path], given: Mapping[str, Any]
) -> InspectSettings:
    """Adds the size and the crop that `train` would choose, so that a preview shows its input."""
    from oncofed.data.checks.image_kind import glance_at  # which imports numpy

    if lower_case(given.get("recipe", "auto")) != "auto":
        return settings
    chosen = choice_for(glance_at(data, settings), given).settings
    return settings.model_copy(
        update={name: chosen[name] for name in (chosen.keys() & _FILM.keys()) - given.keys()}
    )


def with_rounds_asked_for(
    given: GivenSettings, begun: Mapping[str, Any] | None, runs_own_file: Path
) -> GivenSettings:
    """Has a run that tried rounds only briefly train all the `--rounds` that it is given later."""
    named = {name for name in given.values if given.files.get(name) != runs_own_file}
    was_brief = begun and (begun["recipe"], begun["patience"]) == ("auto", BRIEF_PATIENCE)
    if was_brief and "rounds" in named - given.files.keys() and "patience" not in named:
        return given.overridden({"patience": 0})
    return given


def _asks_for(name: str, given: GivenSettings, study: Study) -> bool:
    """Says whether the user chose a setting. A run's study file names even the defaults."""
    is_usual = getattr(study, name) == Study.model_fields[name].default
    return name in given.values and not (name in given.files and is_usual)


def choice_for(glance: "Glance", given: Mapping[str, Any]) -> Choice:
    """Returns the choice, which is empty where the user has named the encoder."""
    if "model" in given or glance.kind == "features":
        return Choice({}, "")
    for name, usual in _OF_FINE_TUNING.items():
        if name in given and lower_case(given[name]) not in usual:
            flag = name.replace("_", "-")
            return Choice({}, f"since --{flag} asks for a network that is quick to fine-tune")
    if finds_lesions(given):
        reason = "since boxes can teach it where in a mammogram to look"
        is_film = glance.kind == "mammograms" or not glance.size
        if is_film or given.get("crop_breast"):
            return Choice({"model": _WITH_BOXES, **_FILM}, reason)
        size = _size_for(glance)
        return Choice({"model": DEFAULT_ENCODER, "image_size": size}, "to learn from the boxes")
    is_said = given.get("crop_breast") or lower_case(given.get("pooling")) == "masses"
    if glance.kind == "slides" or given.get("bag"):
        return Choice({"model": DEFAULT_ENCODER}, "to read the slides' tiles")
    if is_said or (glance.kind == "mammograms" and given.get("crop_breast") is not False):
        settings = {"model": DEFAULT_ENCODER, "pooling": "masses", **_FILM}
        verb = "are" if is_said else "look like"
        return Choice(settings, f"and a finder of masses, since these {verb} mammograms")
    settings = {"model": DEFAULT_ENCODER, "image_size": _size_for(glance)}
    if glance.kind == "tiles":
        return Choice(settings, "since these look like tiles of stained tissue")
    reason = (
        "which suits photographs and scans other than mammograms and stained tissue"
        if glance.size
        else "for any sites that hold single images. For mammograms, add --crop-breast"
    )
    return Choice(settings | {"pooling": "depths"}, reason)


def with_encoder_of_slides(given: GivenSettings, begun: Mapping[str, Any] | None) -> GivenSettings:
    """Has `embed` choose as `train` would. begun: the settings of the features that are there."""
    from oncofed.data.checks.image_kind import Glance  # which imports numpy

    if begun and begun["model"] != DEFAULT_ENCODER:
        return given
    choice = choice_for(Glance("slides"), given.values)
    given = GivenSettings(choice.settings | given.values, given.files)
    if choice.reason:
        announce(in_words(choice, given.study()))
    return given


def in_words(choice: Choice, study: Study) -> str:
    width, height = study.width_and_height
    cropped = ", cropped to the breast" * study.crop_breast
    return f"Chose {study.model} at {width} × {height} pixels{cropped}, {choice.reason}."


def _size_for(glance: "Glance") -> int | str:
    """Returns whole patches in the images' own shape. Few images can afford more of them."""
    width, height = glance.size or (_USUAL_SIDE,) * 2
    most = _SIDE_OF_FEW if glance.n_files and glance.n_files <= _FEW else _USUAL_SIDE
    side = min(max((width * height) ** 0.5, _LEAST_SIDE), most)
    stretch = min(max(width / height, 1 / _MOST_STRETCH), _MOST_STRETCH) ** 0.5
    sides = (int(side * factor / _PATCH) * _PATCH for factor in (stretch, 1 / stretch))
    return Preparation(image_size="x".join(map(str, sides))).image_size

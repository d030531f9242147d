"""Picks the settings that a report lists, so that none suggests something that was not done."""

from collections.abc import Mapping
from typing import Any

from oncofed.algorithms.registry import SHIPPED, options_of
from oncofed.report.modalities import modality_words
from oncofed.runs.results import Results

_OF_ROUNDS = (
    "method local_epochs batch_size lr optimizer warmup_steps momentum weight_decay loss keep "
    "patience participation compress frozen_stages clip_norm"
)


def settings_in_use(results: Results) -> dict[str, Any]:
    """Returns the settings that have a value, less those that had no effect. study.toml has all."""
    unused = {"data", *modality_words(results).unused_settings}
    # An evaluation trains nothing, and each run of a grid has settings of its own.
    if (results.first if results.kind == "outcomes" else results).kind in ("train", "federation"):
        unused |= _without_effect(results)
    return {
        name: value
        for name, value in results.settings.items()
        if name not in unused and value not in (None, []) and not isinstance(value, Mapping)
    }


def _without_effect(results: Results) -> set[str]:
    settings = results.settings
    has_rounds, bags = settings["rounds"], results.data.bags
    is_used = {
        _OF_ROUNDS: has_rounds,
        "rotation flips zoom contrast": has_rounds and settings["frozen_stages"] != "all",
        "warmup_steps": settings["optimizer"] == "adam",
        "momentum": settings["optimizer"] == "sgd",
        "delta clip_norm allow_few_patients": settings.get("epsilon"),
        "exact allow_few_patients round_timeout": results.kind == "federation",
        "tile_microns": bags and bags.embedding,
        "distort_held_out": settings.get("scenario"),
        "unit_pooling": settings.get("unit"),
        "ordered": settings.get("classes"),
    }
    options = {name: set(options_of(method)) for name, method in SHIPPED.items()}
    of_others = set[str]().union(*options.values())
    if has_rounds:  # a user's own method may read any of them
        of_others -= options.get(settings["method"], of_others)
    unused = {name for names, used in is_used.items() if not used for name in names.split()}
    return unused | of_others

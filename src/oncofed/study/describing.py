"""Each setting's help and default in words, for flags, forms and the manual alike."""

import re
from typing import get_args, get_origin

from oncofed.base.settings import Settings
from oncofed.study.checking import choices
from oncofed.study.recipes import RECIPES

# The defaults of a command that trains one model, where they are not the schema's.
AUTO_DEFAULTS = {
    "recipe": "auto",
    **dict.fromkeys(("model", "image_size", "pooling", "crop_breast"), "chosen for the images"),
    "frozen_stages": "all (a ResNet: 3)",
    "patience": "2 (slides, or with --method: 5; with --rounds: 0)",
    "most_features": "2048 (under --epsilon: 576)",
    "personal_heads": "true, unless the sites are dealt",
}
# These hold tables or are filled in by a run, so neither a flag nor a form can give them.
NOT_TYPED = frozenset({"data", "custom_scenarios", "label_columns"})


def default_of(schema: type[Settings], name: str) -> str:
    """Returns the setting's default, in words."""
    if name in RECIPES["robust"] and "recipe" in schema.model_fields:
        return f"{RECIPES['robust'][name]} (paper: {RECIPES['paper'][name]})".lower()
    default = schema.model_fields[name].default
    if isinstance(default, tuple):
        return ",".join(map(str, default))
    return "" if default in (None, {}) else str(default).lower()


def help_of(schema: type[Settings], name: str) -> str:
    text, options = schema.model_fields[name].description or "", choices(schema, name)
    unmentioned = any(not re.search(rf"\b{option}\b", text) for option in options)
    return f"{text} One of: {', '.join(options)}." if unmentioned else text


def types_of(schema: type[Settings], name: str) -> set[object]:
    annotation = schema.model_fields[name].annotation
    return {annotation, *get_args(annotation)}


def is_repeatable(schema: type[Settings], name: str) -> bool:
    return get_origin(schema.model_fields[name].annotation) in (tuple, dict)

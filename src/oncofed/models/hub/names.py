"""Tells the three kinds of `--model` apart: one of timm's, a name on the Hub, and a folder."""

import os
import re
from pathlib import Path
from typing import Any

from oncofed.base.settings import lower_case

CONFIG = "config.json"
DEFAULT_ENCODER = "facebook/dinov2-small"
_PREFIX = re.compile("^hf[-_]hub:", re.IGNORECASE)
_ON_THE_HUB = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w.-]+)?", re.ASCII)


def model_name(value: Any, beside: Path = Path()) -> Any:
    """Normalises --model: a folder to its whole path, a Hub name as it is, timm's to lower case."""
    if not isinstance(value, str | os.PathLike):
        return value
    text = str(value).strip()
    if re.match(r"[\w-]{2,}:", text):  # a prefix, and no drive's letter
        return _PREFIX.sub("hf-hub:", text)
    # Unlike pathlib's, these take any text without raising.
    path = beside / os.path.expanduser(text)  # noqa: PTH111
    is_there = bool(text) and os.path.isfile(path / CONFIG)  # noqa: PTH113
    if hub_name(text) and not is_there:
        return text
    if re.search(r"[/\\]", text) or (is_there and not _is_timms(lower_case(text))):
        return os.path.abspath(path)  # noqa: PTH100
    return lower_case(text)


def _is_timms(name: str) -> bool:
    import timm  # slow, so only when a folder has the same name

    return timm.is_model(name) or name in ("alexnet", "squeezenet1_1", "mobilenet_v2")


def is_folder(model: str) -> bool:
    """Says whether it names a folder. model: as `model_name` spells it, here and below."""
    return model.startswith("/") or Path(model).is_absolute()  # Linux may have spelt it


def hub_name(model: str) -> str | None:
    """Returns OWNER/NAME with any @REVISION, or None if this is no name on the Hub."""
    name = _PREFIX.sub("", model)
    return name if _ON_THE_HUB.fullmatch(name) else None


def is_published(model: str) -> bool:
    """Says whether a config.json describes the model, on the Hub or in a folder."""
    return is_folder(model) or bool(hub_name(model))


def shown(model: str) -> str:
    """Returns the model's name for other machines, which have no use for this one's paths."""
    return Path(model).name if is_folder(model) else model

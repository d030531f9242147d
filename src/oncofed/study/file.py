"""Reads and writes study files."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute, read_text
from oncofed.data.settings import box_files
from oncofed.models.hub.names import model_name
from oncofed.models.settings import NAMED_WEIGHTS
from oncofed.study.grids import PUBLISHED_OPTIMA
from oncofed.study.recipes import FULL_PATIENCE, finds_lesions, recipe_values
from oncofed.study.schema import Study

# These settings name a file, unless their value is one of these words.
_FILES_UNLESS = {"weights": NAMED_WEIGHTS, "clinical": ("none",), "optima": (PUBLISHED_OPTIMA,)}
# Each preset is listed with the command that it is for.
PRESETS = {
    "mammography": "train",
    "histopathology": "train",
    "aggregation": "compare",
    "transfer": "tune",
}
_TYPOGRAPHY = str.maketrans("\u00a0“”‘’", " \"\"''")


def study_file(config: str | os.PathLike[str]) -> Path:
    """Returns the file that --config names. A preset's name will do, unless a file has it."""
    path = absolute(config)
    return preset_file(str(config)) if str(config) in PRESETS and not path.is_file() else path


def preset_file(name: str) -> Path:
    return Path(__file__).parents[1] / "presets" / f"{name}.toml"


def to_toml(study: Study) -> str:
    values = study.model_dump(mode="json", exclude_none=True)
    return as_toml(values, "Every setting of this run. `oncofed train --config` repeats it.")


def as_toml(values: Mapping[str, Any], heading: str) -> str:
    written = formats.STUDY_FILE.stamped({k: v for k, v in values.items() if v != {}})
    return f"# {heading}\n{tomli_w.dumps(written)}"


def _without_recipe(resolved: dict[str, Any]) -> dict[str, Any]:
    """Drops what the recipe filled in, so that another recipe on top takes full effect."""
    implied = recipe_values(resolved)
    kept = {k: v for k, v in resolved.items() if k not in implied or v != implied[k]}
    usual = {name: Study.model_fields[name].default for name in ("rounds", "method")}
    asks_for_rounds = any(kept.get(name, value) != value for name, value in usual.items())
    if resolved.get("recipe") == "auto" and asks_for_rounds and resolved.get("patience"):
        kept["patience"] = resolved["patience"]  # or auto would choose a longer one for them
    return kept


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:  # perhaps pasted from a web page or a word processor
        return tomllib.loads(re.sub(r"(?m)^```.*", "", text).translate(_TYPOGRAPHY))


def as_key(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _respelt(written: Any, path: Path, *, are_names: bool = False) -> Any:
    """Spells every key one way, at any depth. A scenario's name keeps its hyphens."""
    if isinstance(written, list):
        return [_respelt(item, path) for item in written]
    if not isinstance(written, dict):
        return written
    values = {
        key.strip().lower() if are_names else as_key(key): _respelt(
            value, path, are_names=as_key(key) == "custom_scenarios"
        )
        for key, value in written.items()
    }
    if len(values) < len(written):
        raise OncofedError(f"{path} gives one setting twice, spelt in two ways. Keep one.")
    return values


def _without_simulated_defaults(resolved: dict[str, Any]) -> dict[str, Any]:
    """Drops a simulation's defaults where a real study has others, since nobody chose them."""
    if resolved.get("exact"):
        return resolved
    names = {"exact", "secure_aggregation", "test_share", "validation_share", "on_bad_update"}
    names |= set() if "epsilon" in resolved else {"rounds"}
    if resolved.get("recipe") == "auto" and resolved.get("patience") == FULL_PATIENCE:
        resolved = {name: value for name, value in resolved.items() if name != "patience"}
    return {
        k: v for k, v in resolved.items() if k not in names or v != Study.model_fields[k].default
    }


def read_study_file(
    path: Path, flags: Mapping[str, Any] | None = None, *, for_real_sites: bool = False
) -> dict[str, Any]:
    """Returns the settings that the file chooses, unchecked, with its paths made absolute.

    flags: the settings that will override the file's. They may call for its section [with_boxes].
    """
    text = read_text(path, most_bytes=2**20)
    try:
        values = _respelt(_parsed(text), path)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"line (\d+)", str(error))
        excerpt = text.split("\n")[int(line[1]) - 1 if line else -1].strip()[:80]
        raise OncofedError(
            f"{path} is not valid TOML: {error}: {excerpt}\nWrite each setting once, as "
            'rounds = 10, lr = 0.001, clahe = true or method = "fedavg"; '
            "put Windows paths in 'single quotes'."
        ) from None
    if not text.strip():
        raise OncofedError(f"{path} is empty. Write settings in it, or leave --config out.")
    is_generated = "format_version" in values  # oncofed wrote it, and not a person
    values = formats.STUDY_FILE.upgraded(values, path)
    del values["format_version"]

    if not isinstance(with_boxes := values.pop("with_boxes", {}), dict):
        raise OncofedError(f"{path}: with_boxes is a heading. Write it as [with_boxes].")
    overrides = {key: value for key, value in (flags or {}).items() if value is not None}
    if finds_lesions(values | {"boxes": with_boxes.get("boxes", values.get("boxes"))} | overrides):
        values |= with_boxes

    def resolved(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        as_given = path.parent / Path(value).expanduser()
        return str(
            as_given if as_given.exists() else absolute(as_given.as_posix().replace("\\", "/"))
        )

    if "boxes" in values:
        values["boxes"] = box_files(values["boxes"])
    for key in values.keys() & {"data", "encoder", "boxes"}:
        paths = values[key]
        values[key] = list(map(resolved, paths)) if isinstance(paths, list) else resolved(paths)
    for key in values.keys() & _FILES_UNLESS:
        if str(values[key]).strip().lower() not in _FILES_UNLESS[key]:
            values[key] = resolved(values[key])
    if "model" in values:
        values["model"] = model_name(values["model"], path.parent)
    if isinstance(values.get("models"), list):
        values["models"] = [model_name(model, path.parent) for model in values["models"]]
    if is_generated and for_real_sites:
        values = _without_simulated_defaults(values)
    # A grid's file holds only what was chosen; a single run's holds its recipe's values too.
    return _without_recipe(values) if is_generated and "seeds" not in values else values

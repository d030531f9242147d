"""Reads and writes study files, and lays flags over them."""

import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from oncofed.data.listing import absolute
from oncofed.errors import OncofedError
from oncofed.files import read_text
from oncofed.grid_settings import by_setting
from oncofed.study import Study, checked, recipe_values

FORMAT_VERSION = 1
Config = Study | str | os.PathLike[str] | None
_TYPOGRAPHY = str.maketrans("\u00a0“”‘’", " \"\"''")


@dataclass(frozen=True)
class Given:
    """The settings that the user chose, before any recipe fills in the rest."""

    values: dict[str, Any]
    files: dict[str, Path]  # of those that came from a file, for the message if one is wrong

    def overridden(self, overrides: Mapping[str, Any]) -> "Given":
        """What is set here beats a scenario's own settings too."""
        overrides = {key: value for key, value in overrides.items() if value is not None}
        values = dict(self.values)
        if isinstance(custom := values.get("custom_scenarios"), dict):
            beaten = overrides.keys() - {"sites"}
            values["custom_scenarios"] = {
                name: {k: v for k, v in own.items() if k not in beaten}
                if isinstance(own, dict)
                else own
                for name, own in custom.items()
            }
        for table in overrides.keys() & values.keys() & {"space", "sweep"}:
            with suppress(ValueError):  # left for validation to explain
                overrides[table] = by_setting(values[table]) | by_setting(overrides[table])
        files = {key: path for key, path in self.files.items() if key not in overrides}
        return Given(values | overrides, files)

    def with_flags(self, flags: Mapping[str, Any]) -> "Given":
        """For a grid, where `method` also beats a file's `methods`."""
        values = dict(self.values)
        for name in ("method", "scenario", "recipe", "model"):
            if flags.get(name) is not None:
                if flags.get(f"{name}s") is not None:
                    raise OncofedError(f"--{name} and --{name}s say the same thing. Give only one.")
                values.pop(f"{name}s", None)
        return Given(values, self.files).overridden(flags)

    def study(self, **overrides: Any) -> Study:
        given = self.overridden(overrides)
        return checked(Study, given.values, given.files)


def given_in(config: Config) -> Given:
    if config is None:
        return Given({}, {})
    if isinstance(config, Study):
        return Given(config.model_dump(exclude_unset=True), {})
    values = _read_file(absolute(config))
    return Given(values, dict.fromkeys(values, absolute(config)))


def load_study(config: Config, overrides: Mapping[str, Any]) -> Study:
    """The study of a file, or of none, with `overrides` on top."""
    return given_in(config).study(**overrides)


def to_toml(study: Study) -> str:
    values = study.model_dump(mode="json", exclude_none=True)
    return as_toml(values, "Every setting of this run. `oncofed train --config` repeats it.")


def as_toml(values: Mapping[str, Any], heading: str) -> str:
    written = {"format_version": FORMAT_VERSION} | {k: v for k, v in values.items() if v != {}}
    return f"# {heading}\n{tomli_w.dumps(written)}"


def _without_recipe(resolved: dict[str, Any]) -> dict[str, Any]:
    """Without what the recipe filled in, so that another recipe on top takes full effect."""
    implied = recipe_values(resolved)
    return {k: v for k, v in resolved.items() if k not in implied or v != implied[k]}


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:  # perhaps pasted from a web page or a word processor
        return tomllib.loads(re.sub(r"(?m)^```.*", "", text).translate(_TYPOGRAPHY))


def as_key(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _respelt(written: Any, path: Path, *, are_names: bool = False) -> Any:
    """Every key spelt one way, at any depth. A scenario's name keeps its hyphens."""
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


def _read_file(path: Path) -> dict[str, Any]:
    text = read_text(path, most_bytes=2**20)
    try:
        values = _respelt(_parsed(text), path)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"line (\d+)", str(error))
        shown = text.split("\n")[int(line[1]) - 1 if line else -1].strip()[:80]
        raise OncofedError(
            f"{path} is not valid TOML: {error}: {shown}\nWrite each setting once, as "
            'rounds = 10, lr = 0.001, clahe = true or method = "fedavg"; '
            "put Windows paths in 'single quotes'."
        ) from None
    if not text.strip():
        raise OncofedError(f"{path} is empty. Write settings in it, or leave --config out.")
    version = values.pop("format_version", None)
    if version not in (None, *range(1, FORMAT_VERSION + 1)):
        raise OncofedError(f"{path} has format_version {version}. Upgrade oncofed to open it.")

    def beside(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        as_given = path.parent / Path(value).expanduser()
        return str(
            as_given if as_given.exists() else absolute(as_given.as_posix().replace("\\", "/"))
        )

    if "data" in values:
        data = values["data"]
        values["data"] = [beside(item) for item in data] if isinstance(data, list) else beside(data)
    if str(values.get("weights", "none")).strip().lower() not in ("imagenet", "none"):
        values["weights"] = beside(values["weights"])
    # A grid's file holds only what was chosen; a single run's holds its recipe's values too.
    return _without_recipe(values) if version and "seeds" not in values else values

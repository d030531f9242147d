"""Checks settings against a schema, and explains what is wrong in the user's own terms."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import ValidationError

from oncofed.base.errors import SettingsError
from oncofed.base.settings import Settings
from oncofed.base.wording import did_you_mean
from oncofed.study.grids import GRIDS

ALSO_CALLED = {"learning_rate": "lr", "epochs": "local_epochs", "clients": "sites"}


_Schema = TypeVar("_Schema", bound=Settings)


def checked(
    schema: type[_Schema], values: Mapping[str, Any], files: Mapping[str, Path] | None = None
) -> _Schema:
    """Validates the values. files: the file that a setting came from, for an error's message."""
    refuse_frames(values)
    try:
        return schema.model_validate({k: v for k, v in values.items() if v is not None})
    except ValidationError as error:
        raise explained(error, schema, files or {}) from None


def refuse_frames(values: Mapping[str, Any]) -> None:
    """Refuses a DataFrame as a setting, before a message of pydantic's could quote its cells."""
    for name, value in values.items():
        items = value if isinstance(value, list | tuple) else [value]
        if any(hasattr(item, "columns") for item in items):  # `is_a_frame` would slow every start
            cure = "Give it to `train` itself" if name == "data" else "Save it, and give its path"
            raise SettingsError(f"The setting `{name}` cannot be a DataFrame. {cure}.")


def choices(schema: type[Settings], name: str) -> tuple[str, ...]:
    """Returns the words that a setting, or each item of a list, may be."""
    kind = schema.model_fields[name].annotation if name in schema.model_fields else None
    while get_origin(kind) in (tuple, Annotated):
        kind = get_args(kind)[0]
    return get_args(kind) if get_origin(kind) is Literal else ()


def explained(
    error: ValidationError, schema: type[Settings], files: Mapping[str, Path]
) -> SettingsError:
    """Turns pydantic's error into ours, with one line for each wrong setting."""
    lines, causes = dict[str, str](), dict[str, str]()
    for problem in error.errors():
        name, *within = problem["loc"] or ("",)
        name, value = str(name), problem["input"]
        cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        cause += "" if cause.endswith((".", "?")) else "."
        if not name:
            line = cause
        elif problem["type"] == "missing" and not within:
            line = f"{name}: {(cause := 'this is needed. Fill it in.')}"
        elif any(isinstance(part, str) for part in within):
            place = ", ".join(f"number {p + 1}" if isinstance(p, int) else p for p in within)
            plainer = {
                "missing": "it is missing. Add it.",
                "extra_forbidden": "no such key. Mend it.",
            }
            line = f"{name}, {place}: {plainer.get(problem['type'], cause)}"
        elif problem["type"] == "extra_forbidden":
            line = _not_a_setting(name, value, schema)
        elif isinstance(value, type):
            line = f"{name} = {value.__name__}: {cause}"
        elif isinstance(value, dict):
            line = f"{name}: {cause}"
        else:
            cause += did_you_mean(str(value), choices(schema, name))
            line = f"{name} = {value!r}: {cause}"
        causes.setdefault(name, cause)
        lines.setdefault(name, f"{files[name]}: {line}" if name in files else line)
    refusal = SettingsError("\n".join(lines.values()))
    refusal.causes = causes
    return refusal


def _not_a_setting(name: str, value: Any, schema: type[Settings]) -> str:
    if commands := [command for command, grid in GRIDS.items() if name in grid.model_fields]:
        return f'"{name}" is a setting of `oncofed {"` and `".join(commands)}`. Use that command.'
    known = [*schema.model_fields, *(key for grid in GRIDS.values() for key in grid.model_fields)]
    hint = did_you_mean(ALSO_CALLED.get(name, name), known)
    if isinstance(value, dict):
        return f"[{name}] is not a setting. Settings stand at the top, without sections.{hint}"
    hint = hint or " `oncofed train --help-all` lists them; add --method to see your own method's."
    return f'"{name}" is not a setting.{hint}'

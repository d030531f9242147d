"""Makes a flag of every setting, so that the flags and the schema cannot drift apart."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, get_args, get_origin

import typer

from oncofed.settings import Settings
from oncofed.study import RECIPES, SECTIONS, choices

Command = Callable[..., None]
_METAVARS = {"image_size": "PIXELS", "weights": "WEIGHTS", "patient_pattern": "REGEX"}
_METAVARS |= dict.fromkeys(("methods", "scenarios", "recipes", "models", "schemes"), "A,B")
_METAVARS |= {"sweep": "NAME=A,B", "space": "NAME=...", "scheduler": "ADDRESS"}


def with_flags(
    schema: type[Settings],
    only: Iterable[str] = (),
    own_schema: type[Settings] = Settings,
    defaults: Mapping[str, str] | None = None,
) -> Callable[[Command], Command]:
    """Adds the schema's settings to a command that takes `**settings`. Unset ones are None."""

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        names = set(only or schema.model_fields) - {"data", "custom_scenarios"}
        added = []
        if command.__name__ in sys.argv:  # building every command's would slow each start
            added += [_flag(own_schema, name, "Grid") for name in own_first(own_schema)]
            added += [
                _flag(schema, name, title, (defaults or {}).get(name))
                for title, section in SECTIONS.items()
                for name in section
                if name in names
            ]
        command.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in own + added}
        return command

    return decorate


def own_first(schema: type[Settings]) -> list[str]:
    """Its settings, with those that it inherits last."""
    return sorted(schema.model_fields, key=lambda name: name not in schema.__annotations__)


def default_of(schema: type[Settings], name: str) -> str:
    """In words."""
    if name in RECIPES["robust"] and "recipe" in schema.model_fields:
        return f"{RECIPES['robust'][name]} (paper: {RECIPES['paper'][name]})".lower()
    default = schema.model_fields[name].default
    if isinstance(default, tuple):
        return ",".join(default)
    return "" if default in (None, {}) else str(default).lower()


def help_of(schema: type[Settings], name: str) -> str:
    text, options = schema.model_fields[name].description or "", choices(schema, name)
    unmentioned = any(not re.search(rf"\b{option}\b", text) for option in options)
    return f"{text} One of: {', '.join(options)}." if unmentioned else text


def _flag(
    schema: type[Settings], name: str, panel: str, default: str | None = None
) -> inspect.Parameter:
    field, flag = schema.model_fields[name], name.replace("_", "-")
    types = {field.annotation, *get_args(field.annotation)}
    # Values stay text here. The schema parses them, so flags and files get the same messages.
    kind: Any = str
    spelling, text = f"--{flag}", help_of(schema, name)
    metavar = "N" if int in types else "X" if float in types else "NAME"
    if bool in types:
        kind, spelling, metavar = bool, f"--{flag}/--no-{flag}", ""
    elif get_origin(field.annotation) in (tuple, dict):
        kind = list[str]
    option = typer.Option(
        spelling,
        help=text
        + (f" Default: {default}." if (default := default or default_of(schema, name)) else ""),
        metavar=_METAVARS.get(name, metavar) or None,
        show_default=False,
        rich_help_panel=panel,
    )
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )

"""Makes a flag of every setting, so that the flags and the schema cannot drift apart."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.main import get_command

from oncofed.algorithms.registry import SHIPPED
from oncofed.algorithms.settings import MethodSettings
from oncofed.base.settings import Settings
from oncofed.cli.arguments import SWITCH
from oncofed.cli.repeats import StrictCommand
from oncofed.study.checking import checked
from oncofed.study.describing import NOT_TYPED, default_of, help_of, is_repeatable, types_of
from oncofed.study.given import given_settings
from oncofed.study.grids import methods_in
from oncofed.study.schema import SECTIONS, Study, check_options

_METAVARS = {"image_size": "PIXELS", "weights": "WEIGHTS", "patient_pattern": "REGEX"}
_METAVARS |= dict.fromkeys(("methods", "scenarios", "recipes", "models", "schemes"), "A,B")
_METAVARS |= {
    "epsilon_cap": "X",
    "sweep": "NAME=A,B",
    "space": "NAME=...",
    "scheduler": "ADDRESS",
    "optima": "FILE",
    "boxes": "FILE",
    "clinical": "TABLE",
    "folds": "K|sites",
    "encoder": "FOLDER",
    "frozen_stages": "N|all",
    "classes": "A,B|all",
}
_METAVARS |= dict.fromkeys(("subgroup", "unit", "covariate", "bag"), "COLUMN")
_METAVARS |= dict.fromkeys(("at_specificity", "at_sensitivity", "prevalence"), "X,Y")
_OF_ONE_OR_MORE = Study, "label_column"
HELP_ALL = "--help-all"


def command_with(
    app: typer.Typer,
    schema: type[Settings],
    *,
    only: Iterable[str] = (),
    common: str = "",
    grid: type[Settings] = Settings,
    defaults: Mapping[str, str] | None = None,
    **typer_options: Any,
) -> Callable[[Callable[..., None]], None]:
    """Adds a command whose `**settings` are the schema's, as flags. An unset one is None.

    common: the settings that --help shows, with spaces between them; all, unless given.
    The flags are made only when the command is chosen, since making all would slow every start.
    """
    names = set(only or schema.model_fields) - NOT_TYPED

    class Command(StrictCommand):
        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            flags = [_flag(grid, name, "Many runs") for name in names_inherited_last(grid)]
            panels = {name: title for title, section in SECTIONS.items() for name in section}
            panels |= {name: "Run" for name in schema.model_fields if name not in panels}
            flags += [
                _flag(schema, name, title, (defaults or {}).get(name))
                for name, title in panels.items()
                if name in names
            ]
            options = _as_options(flags)
            if common and HELP_ALL not in args:
                hidden = _hide_all_but(common.split(), options)
                self.epilog = f"{HELP_ALL} shows {hidden} more flags.\n\n{self.epilog}"
            if {"-h", "--help", HELP_ALL} & set(args):
                for option in options:  # with its --no- form, a flag is cut off at 80 columns
                    if option.secondary_opts and not set(option.secondary_opts) & set(args):
                        option.help += f" Use {option.secondary_opts.pop()} to turn it off."
            method_flags = _flags_of_own_methods(args) if "method" in names else []
            self.params += options + _as_options(method_flags)
            rest = super().parse_args(ctx, args)
            ctx.obj = {}  # the values bypass typer, which knows nothing of these flags
            for flag in flags + method_flags:
                value = ctx.params.pop(flag.name, None)
                # A repeatable flag that was never given must not override a study file.
                ctx.obj[flag.name] = None if value in ((), []) else value
            return rest

    def add(function: Callable[..., None]) -> None:
        parameters = inspect.signature(function).parameters.values()
        command = wraps(function)(lambda context, **named: function(**named, **context.obj))
        context = inspect.Parameter(
            "context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context
        )
        _set_signature(command, [context if p.kind == p.VAR_KEYWORD else p for p in parameters])
        app.command(cls=Command, **typer_options)(command)

    return add


def _hide_all_but(common: list[str], options: list[Any]) -> int:
    """Shows the common options in one panel, in their order, and returns how many are hidden."""
    for option in options:
        option.hidden, option.rich_help_panel = option.name not in common, None
    options.sort(key=lambda option: len(common) if option.hidden else common.index(option.name))
    return sum(option.hidden for option in options)


def _flags_of_own_methods(args: list[str]) -> list[inspect.Parameter]:
    """Returns flags for the options of any user's method that these arguments name."""
    uses: dict[str, list[str]] = {"method": [], "methods": [], "config": []}
    for word, following in zip(args, [*args[1:], None], strict=False):
        flag, equals, value = word.partition("=")
        if flag.startswith("--") and flag[2:] in uses and (equals or following):
            uses[flag[2:]].append(value if equals else str(following))
    chosen = {"method": next(reversed(uses["method"]), None), "methods": uses["methods"] or None}
    files = [name for name in uses["config"][-1:] if Path(name).expanduser().is_file()]
    values = given_settings(next(iter(files), None), chosen).values  # a pipe can be read only once
    flags = {}
    for name in methods_in(values.get("methods") or values.get("method", [])):
        method = checked(MethodSettings, {"method": name}).method
        check_options(method)
        for option in [] if method in SHIPPED else method.options:
            if option not in Study.model_fields:
                flags[option] = _flag(method.implementation, option, f"Options of {method}")
    return list(flags.values())


def _as_options(flags: list[inspect.Parameter]) -> list[Any]:
    """Has typer build an option of each flag, as it would for a command's parameters."""

    def holder() -> None: ...

    _set_signature(holder, flags)
    (app := typer.Typer(add_completion=False)).command()(holder)
    return get_command(app).params


def _set_signature(function: Callable[..., None], parameters: list[inspect.Parameter]) -> None:
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {p.name: p.annotation for p in parameters}


def names_inherited_last(schema: type[Settings]) -> list[str]:
    """Returns the names of the schema's settings, with those that it inherits last."""
    return sorted(schema.model_fields, key=lambda name: name not in schema.__annotations__)


def _flag(
    schema: type[Settings], name: str, panel: str, default: str | None = None
) -> inspect.Parameter:
    flag, types = name.replace("_", "-"), types_of(schema, name)
    # Values stay text here. The schema parses them, so flags and files get the same messages.
    kind: Any = str
    spelling, text = f"--{flag}", help_of(schema, name)
    metavar = "N" if int in types else "X" if float in types else "NAME"
    if bool in types:
        kind, spelling, metavar = bool, f"--{flag}/--no-{flag}", SWITCH
    elif is_repeatable(schema, name) or (schema, name) == _OF_ONE_OR_MORE:
        kind = list[str]
    option = typer.Option(
        spelling,
        help=text
        + (f" Default: {default}." if (default := default or default_of(schema, name)) else ""),
        metavar=_METAVARS.get(name, metavar),
        show_default=False,
        rich_help_panel=panel,
    )
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )

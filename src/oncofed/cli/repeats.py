"""The class of every command. It refuses a repeated flag, whose last use would otherwise win."""

from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand

from oncofed.base.errors import OncofedError
from oncofed.base.mentions import as_flag, worded_as
from oncofed.base.wording import listed


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = {flag: p for p in self.params for flag in (*p.opts, *p.secondary_opts)}
        uses_by_option: dict[Any, list[str]] = {}
        words = iter(args)
        for word in words:
            if word == "--":
                break
            flag, equals, value = word.partition("=")
            if flag.startswith("--") and (option := options.get(flag)):
                if not (equals or getattr(option, "is_flag", False)):
                    value = next(words, "")
                uses_by_option.setdefault(option, []).append(f"{flag} {value}".strip())
        for option, uses in uses_by_option.items():
            if len(set(uses)) > 1 and not option.multiple:
                raise OncofedError(
                    f"{option.opts[0]} takes one value, and was given as {listed(uses)}. Keep one."
                )
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with worded_as(as_flag):
            return super().invoke(ctx)


class App(typer.Typer):
    """An application whose commands are all strict. panel: their heading in the help."""

    def __init__(self, panel: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._panel = panel

    def command(self, *args: Any, **options: Any) -> Callable[..., Any]:
        options.setdefault("cls", StrictCommand)
        options.setdefault("rich_help_panel", self._panel)
        return super().command(*args, **options)

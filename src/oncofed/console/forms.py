"""Makes a form's fields from the schema, as `cli/flags.py` makes flags, and reads them back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from oncofed.base.errors import OncofedError, SettingsError
from oncofed.base.settings import Settings
from oncofed.console.jobs import Typed
from oncofed.console.labels import label_of, with_fields_for_flags
from oncofed.study.checking import checked, choices
from oncofed.study.describing import NOT_TYPED, default_of, is_repeatable, types_of
from oncofed.study.schema import SECTIONS

_YES_OR_NO = {"true": "yes", "false": "no"}
_SECTION_OF = {name: title for title, names in SECTIONS.items() for name in names}


@dataclass(frozen=True)
class Input:
    """One field, as the page draws it."""

    name: str
    label: str
    help: str
    widget: Literal["text", "lines", "select", "checks"]
    options: Mapping[str, str]  # each value's words
    default: str
    values: Sequence[str]
    error: str


@dataclass(frozen=True)
class Form:
    """The settings of one command. A field that is left empty keeps its default."""

    schema: type[Settings]
    names: Collection[str]  # those of the schema's settings that the command takes
    arguments: type[Settings] = Settings  # what the command takes besides
    typed: Typed = field(default_factory=dict)
    defaults: Mapping[str, str] = field(default_factory=dict)  # where they are not the schema's
    options: Mapping[str, Sequence[str]] = field(default_factory=dict)  # found in the data
    error: OncofedError | None = None
    blamed: str = ""  # the field beside which an error stands if it names none

    @property
    def settings(self) -> dict[str, Any]:
        """The values as flags would give them: text, a list of texts, or a switch."""
        return self._values(name for name in self.schema.model_fields if name in self.names)

    def checked_arguments(self) -> Any:
        return checked(self.arguments, self._values(self.arguments.model_fields))

    def with_error(self, error: OncofedError | None, blamed: str = "") -> Self:
        return replace(self, error=error, blamed=blamed or self.blamed)

    def __getitem__(self, name: str) -> Input:
        schema, values = self._schema_of(name), self._texts(name)
        is_switch, is_a_list = bool in types_of(schema, name), is_repeatable(schema, name)
        known = self.options.get(name) or choices(schema, name)
        options = _YES_OR_NO if is_switch else {v: v for v in (*known, *values)} if known else {}
        default = self.defaults.get(name, "" if schema.model_fields[name].is_required() else None)
        default = default_of(schema, name) if default is None else default
        widgets: dict[bool, Any] = {True: ("lines", "checks"), False: ("text", "select")}
        return Input(
            name,
            schema.model_fields[name].title or label_of(name),
            _help(schema.model_fields[name].description or "", has_lines=not options),
            widgets[is_a_list][bool(options)],
            options,
            with_fields_for_flags(_YES_OR_NO.get(default, default)),
            values,
            self.errors.get(name, ""),
        )

    def sections(self, without: Collection[str]) -> dict[str, list[str]]:
        """Returns the settings that the page has not shown yet, under the titles of --help-all."""
        sections: dict[str, list[str]] = {title: [] for title in (*SECTIONS, "Other")}
        for name in self.schema.model_fields:
            if name in self.names and name not in NOT_TYPED and name not in without:
                sections[_SECTION_OF.get(name, "Other")].append(name)
        return {title: names for title, names in sections.items() if names}

    def needs_attention(self, names: Collection[str]) -> bool:
        """Says whether any of these fields is filled in or wrong, and so must not be hidden."""
        return any(self._texts(name) or name in self.errors for name in names)

    @cached_property
    def errors(self) -> dict[str, str]:
        """The error's message, by the fields that it is about."""
        if not self.error:
            return {}
        shown = {*self.names, *self.arguments.model_fields}
        causes = self.error.causes if isinstance(self.error, SettingsError) else {}
        if wrong := {name: cause for name, cause in causes.items() if name in shown}:
            return {n: with_fields_for_flags(c[0].upper() + c[1:]) for n, c in wrong.items()}
        named = [name for name in self.error.settings if name in shown]
        culprits = [name for name in named if self._texts(name)] or named or [self.blamed]
        return {culprits[0]: with_fields_for_flags(self.error)} if culprits[0] else {}

    def _values(self, names: Any) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name in (name for name in names if self._texts(name) and name not in NOT_TYPED):
            schema, texts = self._schema_of(name), self._texts(name)
            if bool in types_of(schema, name) and texts[0] in _YES_OR_NO:
                values[name] = texts[0] == "true"
            else:
                values[name] = texts if is_repeatable(schema, name) else texts[0]
        return values

    def _texts(self, name: str) -> list[str]:
        texts = self.typed.get(name, ())
        if is_repeatable(self._schema_of(name), name):
            texts = [line for text in texts for line in text.splitlines()]
        return [text.strip() for text in texts if text.strip()]

    def _schema_of(self, name: str) -> type[Settings]:
        return self.arguments if name in self.arguments.model_fields else self.schema


def _help(description: str, *, has_lines: bool) -> str:
    """Rewords what a setting's description says to a user of the command line."""
    text = with_fields_for_flags(description).replace(
        " To train for several outcomes, repeat it.", ""
    )
    return text.replace("Repeatable.", "Give one on each line." * has_lines)


def as_typed(settings: Mapping[str, Any]) -> dict[str, list[str]]:
    """Returns settings as a form would send them."""

    def text(value: object) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value)

    return {
        name: list(map(text, value if isinstance(value, list | tuple) else [value]))
        for name, value in settings.items()
        if value is not None
    }

"""What `oncofed reproduce` asks of a published study."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from oncofed.base.errors import OncofedError
from oncofed.base.wording import did_you_mean, listed
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.results import Reproduced
from oncofed.runs.results.grid import ComparisonResults, Plan, TuningResults
from oncofed.study.checking import checked
from oncofed.study.given import GivenSettings
from oncofed.study.reproduction import OF_EVERY_RUN, OF_THE_PROTOCOL, Reproduction

Values = dict[str, Any]  # settings, by name
_Schema = TypeVar("_Schema", bound=Reproduction)


class GridCommand(Protocol):
    """The function behind `oncofed compare` or `oncofed tune`."""

    def __call__(
        self, requested: GivenSettings, folder: RunFolder, report: Report, *, dry_run: bool
    ) -> ComparisonResults | TuningResults | Plan: ...


@dataclass(frozen=True)
class Part:
    """One ordinary comparison or tuning, in a folder of its own."""

    place: str  # within the study's folder
    title: str
    command: GridCommand
    settings: GivenSettings


class PublishedStudy(Protocol):
    """A study at one budget. Making one refuses DATA and settings that do not suit it."""

    parts: Sequence[Part]
    settings: Values  # how the budget and the flags sized it

    def __init__(self, data: Sequence[Path], flags: Values) -> None: ...

    def results(self, folder: RunFolder, common: Mapping[str, Any]) -> Reproduced:
        """Sums the finished parts up. common: the fields that both studies' results have."""


def split_flags(flags: Values, schema: type[_Schema]) -> tuple[_Schema, Values]:
    """Returns the study's own settings, and those of its runs."""
    of_runs = only({*OF_THE_PROTOCOL, *OF_EVERY_RUN}, flags)
    if others := sorted(flags.keys() - of_runs.keys() - schema.model_fields.keys()):
        raise OncofedError(
            f"--{others[0].replace('_', '-')} is not a setting of this study. Leave it out, or "
            "write the protocol out with `oncofed new`, and change it there."
        )
    return checked(schema, only(schema.model_fields, flags)), of_runs


def chosen_from(known: Collection[str], chosen: Sequence[str], flag: str) -> list[str]:
    """Returns the names that were chosen, in the study's order; or all, if none was."""
    chosen = [name.lower() for name in chosen]
    for name in (name for name in chosen if name not in known):
        hint = did_you_mean(name, known) or f" It has {listed(known)}."
        raise OncofedError(f'{flag} "{name}" is not in this study.{hint}')
    return [name for name in known if name in chosen or not chosen]


def only(names: Collection[str], values: Values) -> Values:
    return {name: value for name, value in values.items() if name in names}

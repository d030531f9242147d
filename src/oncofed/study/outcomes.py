"""A study of several outcomes is one ordinary study for each, and all of those share any ε."""

from collections.abc import Mapping
from typing import Any

from oncofed.base.errors import OncofedError
from oncofed.study.settings import StudySettings


def with_columns_sorted_out(given: Mapping[str, Any]) -> dict[str, Any]:
    """Turns a list under `label_column` into one column, or else into `label_columns`."""
    if not isinstance(listed := given.get("label_column"), list | tuple):
        return dict(given)
    rest = {name: given[name] for name in given if name not in ("label_column", "label_columns")}
    columns = list({str(column).strip().casefold(): column for column in listed}.values())
    if len(columns) > 1:
        return rest | {"label_columns": columns}
    return rest | ({"label_column": columns[0]} if columns else {})


def check_outcomes(study: StudySettings) -> None:
    if not study.label_columns:
        return
    if study.is_of_survival:
        raise OncofedError(
            "Survival's outcome is in --time-column and --event-column, and needs a run of its "
            "own. Leave out either those or --label-column."
        )
    if study.epsilon and study.rounds:
        raise OncofedError(
            "Several outcomes share one --epsilon, which leaves too little of it for --rounds. "
            "Leave those out, or give one --label-column."
        )


def refuse_several_outcomes(study: StudySettings, command: str) -> None:
    if study.label_columns:
        raise OncofedError(f"`oncofed {command}` takes one outcome. Give one --label-column.")

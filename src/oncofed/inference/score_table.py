"""Predictions as the columns of a table, for `oncofed predict` and for Python alike."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from oncofed.targets.classes import OF_CLASS
from oncofed.targets.contract import Target

if TYPE_CHECKING:
    from oncofed.inference.loaded import Prediction

_LESION_COLUMNS = ("mark_x", "mark_y", "breast", "breast_probability", "breast_predicted")
_BAG_COLUMNS = ("site", "patient", "bag")  # together, they identify a bag of tiles
OPTIONAL_COLUMNS = (*_BAG_COLUMNS, "head", *_LESION_COLUMNS, "explanation", "problem")
_OF_THE_FILE = (*_BAG_COLUMNS, "breast", "problem")  # and so the same for every outcome


class Scores(NamedTuple):
    """One model's predictions. Several are kept by their outcomes' columns, and one alone by ""."""

    target: Target
    rows: list["Prediction"]


def heading(column: str, name: str) -> str:
    return f"{column}_{name}" if column else name


def score_columns(targets: Mapping[str, Target]) -> list[str]:
    return [heading(c, name) for c, target in targets.items() for name in target.score_columns]


def score_cells(row: "Prediction", target: Target) -> list[object]:
    by_class = {OF_CLASS + name: (row.probabilities or {}).get(name) for name in target.classes}
    return [by_class[c] if c in by_class else getattr(row, c) for c in target.score_columns]


def table_of(scores: Mapping[str, Scores]) -> dict[str, Sequence[object]]:
    """Returns each column's cells. One that no row fills in is left out."""
    first, further = next(iter(scores.values())).rows, dict[str, Sequence[object]]()
    table: dict[str, Sequence[object]] = {"path": [str(row.path) for row in first]}
    has_bags = any(row.bag is not None for row in first)
    for column, (target, rows) in scores.items():
        cells = [score_cells(row, target) for row in rows]
        names = enumerate(score_columns({column: target}))
        table |= {name: [of_row[place] for of_row in cells] for place, name in names}
        for name in (name for name in OPTIONAL_COLUMNS if has_bags or name not in _BAG_COLUMNS):
            values = [str(v) if isinstance(v := getattr(row, name), Path) else v for row in rows]
            if any(value is not None for value in values):
                further[name if name in _OF_THE_FILE else heading(column, name)] = values
    return table | further

"""Writes the tables of `oncofed predict`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.files import absolute, check_replaceable, write_csv
from oncofed.base.grouping import gather
from oncofed.base.outputs import prepare_file, prepare_folder
from oncofed.base.progress import say
from oncofed.base.wording import counted, some_of
from oncofed.data.sources.patients import normalise_patient_id
from oncofed.targets.classes import OF_CLASS
from oncofed.targets.contract import Target

if TYPE_CHECKING:
    from oncofed.inference.loaded import Prediction

_LESION_COLUMNS = ("mark_x", "mark_y", "breast", "breast_probability", "breast_predicted")
_BAG_COLUMNS = ("site", "patient", "bag")  # together, they identify a bag of tiles
_OPTIONAL_COLUMNS = (*_BAG_COLUMNS, "head", *_LESION_COLUMNS, "explanation", "problem")


def _patient_columns(target: Target) -> list[str]:
    return ["patient", "images", "unreadable", *target.score_columns, "source"]


def _score_cells(row: "Prediction", target: Target) -> list[object]:
    by_class = {OF_CLASS + name: (row.probabilities or {}).get(name) for name in target.classes}
    return [by_class[c] if c in by_class else getattr(row, c) for c in target.score_columns]


def prepare_outputs(out: Path, patients: Path | None, explain: Path | None) -> None:
    """Refuses an output that could not be written, before the model is even loaded."""
    for flag, path in (("--out", out), ("--patients", patients)):
        if path:
            prepare_file(path, flag)
        if path and explain and absolute(explain).is_relative_to(absolute(path)):
            raise OncofedError(f"{flag} and --explain both need {path}. Give each its own name.")
    if explain:
        prepare_folder(explain, "--explain")


def check_outputs(out: Path, patients: Path | None, inputs: list[Path], target: Target) -> None:
    check_replaceable(out, ["path", *target.score_columns], "--out", _OPTIONAL_COLUMNS)
    if patients:
        check_replaceable(patients, _patient_columns(target), "--patients")
        if absolute(patients) in map(absolute, [out, *inputs]):
            raise OncofedError(f"--patients {patients} is named twice. Give it a file of its own.")


def write_and_show(
    predictions: list["Prediction"],
    target: Target,
    out: Path,
    patients: Path | None,
    as_json: bool,
    example: str = "image",
) -> None:
    failed = [
        f"{row.path}{f', {row.name}' if row.bag else ''}: {row.problem}"
        for row in predictions
        if row.probability is None
    ]
    noun = example if any(row.bag for row in predictions) else "file"
    if len(failed) == len(predictions):
        raise OncofedError(f"No {noun} could be scored. {some_of(failed, 5, ' ')}")
    if failed:
        log.warning(f"No score for {counted(len(failed), noun)}. {some_of(failed, 5, ' ')}")
    optional = [c for c in _OPTIONAL_COLUMNS if any(getattr(p, c) is not None for p in predictions)]
    if "bag" not in optional:
        optional = [name for name in optional if name not in _BAG_COLUMNS]
    columns = ["path", *target.score_columns, *optional]
    rows = [
        [
            str(row.path),
            *_score_cells(row, target),
            *(str(c) if isinstance(c := getattr(row, n), Path) else c for n in optional),
        ]
        for row in predictions
    ]
    write_csv(out, columns, rows)
    if patients:
        _write_patients(predictions, target, example, patients)
    if as_json:
        print(json.dumps([dict(zip(columns, row, strict=True)) for row in rows], indent=2))
    else:
        calls = [row.predicted for row in predictions if row.predicted is not None]
        say(f"{target.calls_in_words(calls, example)}: {out}")


def _write_patients(
    predictions: list["Prediction"], target: Target, example: str, path: Path
) -> None:
    from oncofed.inference.loaded import as_one_patient

    patients = gather(
        predictions, lambda row: (name := normalise_patient_id(row.patient)) and (row.source, name)
    )
    unknown, rows = patients.pop(None, []), []
    if not patients:
        raise OncofedError(
            f"The {example}s are scored, but --patients found no patient. Give a table with a "
            "patient column, or --patient-pattern."
        )
    if unknown:
        log.warning(f"{path} leaves out {counted(len(unknown), example)} without a patient.")
    for group in patients.values():
        first, cells = group[0], _score_cells(as_one_patient(group), target)
        unreadable = sum(row.probability is None for row in group)
        rows.append([first.patient, len(group), unreadable, *cells, str(first.source or "")])
    write_csv(path, _patient_columns(target), rows)

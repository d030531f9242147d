"""The tables that `predict` writes."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.files import absolute, check_replaceable, write_csv
from oncofed.base.grouping import gather
from oncofed.base.outputs import prepare_file, prepare_folder
from oncofed.base.progress import say
from oncofed.base.wording import counted, listed, some_of
from oncofed.data.sources.patients import spelt_plainly

if TYPE_CHECKING:
    from oncofed.inference.loaded import Prediction

Classes = tuple[str, ...]
_OF_LESIONS = ("mark_x", "mark_y", "breast", "breast_probability", "breast_predicted")
_OF_BAGS = ("site", "patient", "bag")  # which together tell one bag of tiles from another
_IF_ANY = (*_OF_BAGS, "head", *_OF_LESIONS, "explanation", "problem")


def _scores(classes: Classes) -> list[str]:
    return [*([f"probability_{name}" for name in classes] or ["probability"]), "predicted"]


def _of_patients(classes: Classes) -> list[str]:
    return ["patient", "images", "unreadable", *_scores(classes), "source"]


def _cells(row: "Prediction", classes: Classes) -> list[object]:
    each = [(row.probabilities or {}).get(name) for name in classes]
    return [*(each or [row.probability]), row.predicted]


def prepare_outputs(out: Path, patients: Path | None, explain: Path | None) -> None:
    """Refuses an output that could not be written, before the model is even loaded."""
    for flag, path in (("--out", out), ("--patients", patients)):
        if path:
            prepare_file(path, flag)
        if path and explain and absolute(explain).is_relative_to(absolute(path)):
            raise OncofedError(f"{flag} and --explain both need {path}. Give each its own name.")
    if explain:
        prepare_folder(explain, "--explain")


def check_outputs(out: Path, patients: Path | None, inputs: list[Path], classes: Classes) -> None:
    check_replaceable(out, ["path", *_scores(classes)], "--out", _IF_ANY)
    if patients:
        check_replaceable(patients, _of_patients(classes), "--patients")
        if absolute(patients) in map(absolute, [out, *inputs]):
            raise OncofedError(f"--patients {patients} is named twice. Give it a file of its own.")


def write_and_show(
    found: list["Prediction"],
    classes: Classes,
    out: Path,
    patients: Path | None,
    as_json: bool,
    example: str = "image",
) -> None:
    failed = [
        f"{row.path}{f', {row.name}' if row.bag else ''}: {row.problem}"
        for row in found
        if row.probability is None
    ]
    noun = example if any(row.bag for row in found) else "file"
    if len(failed) == len(found):
        raise OncofedError(f"No {noun} could be scored. {some_of(failed, 5, ' ')}")
    if failed:
        log.warning(f"No score for {counted(len(failed), noun)}. {some_of(failed, 5, ' ')}")
    further = [name for name in _IF_ANY if any(getattr(row, name) is not None for row in found)]
    if "bag" not in further:
        further = [name for name in further if name not in _OF_BAGS]
    columns = ["path", *_scores(classes), *further]
    rows = [
        [
            str(row.path),
            *_cells(row, classes),
            *(str(c) if isinstance(c := getattr(row, n), Path) else c for n in further),
        ]
        for row in found
    ]
    write_csv(out, columns, rows)
    if patients:
        _write_patients(found, classes, example, patients)
    if as_json:
        print(json.dumps([dict(zip(columns, row, strict=True)) for row in rows], indent=2))
    elif classes:
        calls = Counter(row.predicted for row in found)
        say(f"Called {listed(f'{calls[name]:,} {name}' for name in classes)}: {out}")
    else:
        cancers = sum(row.predicted == 1 for row in found)
        scored = counted(len(found) - len(failed), example)
        print(f"{cancers:,} of {scored} called cancer: {out}")


def _write_patients(found: list["Prediction"], classes: Classes, example: str, path: Path) -> None:
    from oncofed.inference.loaded import as_one_patient

    patients = gather(
        found, lambda row: (name := spelt_plainly(row.patient)) and (row.source, name)
    )
    unknown, rows = patients.pop(None, []), []
    if not patients:
        raise OncofedError(
            f"The {example}s are scored, but --patients found no patient. Give a table with a "
            "patient column, or --patient-pattern."
        )
    if unknown:
        log.warning(f"{path} leaves out {counted(len(unknown), example)} without a patient.")
    for held in patients.values():
        unreadable, source = sum(row.probability is None for row in held), str(held[0].source or "")
        rows.append(
            [held[0].patient, len(held), unreadable, *_cells(as_one_patient(held), classes), source]
        )
    write_csv(path, _of_patients(classes), rows)

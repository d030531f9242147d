"""The tables that `predict` writes."""

import json
import logging
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute, check_replaceable, write_csv
from oncofed.base.grouping import gather
from oncofed.base.wording import counted, listed, some_of
from oncofed.cli.arguments import say
from oncofed.data.sources.listing import FEATURE_SUFFIXES, SLIDE_SUFFIXES
from oncofed.data.sources.patients import spelt_plainly

if TYPE_CHECKING:
    from oncofed.inference.loaded import Prediction

Classes = tuple[str, ...]
_OF_LESIONS = ("mark_x", "mark_y", "breast", "breast_probability", "breast_predicted")
_IF_ANY = (*_OF_LESIONS, "explanation", "problem")
_OF_SLIDES = SLIDE_SUFFIXES | FEATURE_SUFFIXES
log = logging.getLogger(__name__)


def _scores(classes: Classes) -> list[str]:
    return [*([f"probability_{name}" for name in classes] or ["probability"]), "predicted"]


def _of_patients(classes: Classes) -> list[str]:
    return ["patient", "images", "unreadable", *_scores(classes), "source"]


def _cells(row: "Prediction", classes: Classes) -> list[object]:
    each = [(row.probabilities or {}).get(name) for name in classes]
    return [*(each or [row.probability]), row.predicted]


def check_outputs(out: Path, patients: Path | None, inputs: list[Path], classes: Classes) -> None:
    check_replaceable(out, ["path", *_scores(classes)], "--out", _IF_ANY)
    if patients:
        check_replaceable(patients, _of_patients(classes), "--patients")
        if absolute(patients) in map(absolute, [out, *inputs]):
            raise OncofedError(f"--patients {patients} is named twice. Give it a file of its own.")


def write_and_show(
    found: list["Prediction"], classes: Classes, out: Path, patients: Path | None, as_json: bool
) -> None:
    failed = [f"{row.path}: {row.problem}" for row in found if row.problem]
    if len(failed) == len(found):
        raise OncofedError(f"No file could be scored. {some_of(failed, 5, ' ')}")
    if failed:
        log.warning(f"No score for {counted(len(failed), 'file')}. {some_of(failed, 5, ' ')}")
    further = [name for name in _IF_ANY if any(getattr(row, name) is not None for row in found)]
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
        _write_patients(found, classes, patients)
    if as_json:
        print(json.dumps([dict(zip(columns, row, strict=True)) for row in rows], indent=2))
    elif classes:
        calls = Counter(row.predicted for row in found)
        say(f"Called {listed(f'{calls[name]:,} {name}' for name in classes)}: {out}")
    else:
        cancers = sum(row.predicted == 1 for row in found)
        are_slides = any(row.path.suffix.lower() in _OF_SLIDES for row in found if not row.problem)
        scored = counted(len(found) - len(failed), "slide" if are_slides else "image")
        print(f"{cancers:,} of {scored} called cancer: {out}")


def _write_patients(found: list["Prediction"], classes: Classes, path: Path) -> None:
    from oncofed.inference.loaded import as_one_patient

    patients = gather(
        found, lambda row: (name := spelt_plainly(row.patient)) and (row.source, name)
    )
    unknown, rows = patients.pop(None, []), []
    if not patients:
        raise OncofedError(
            "The images are scored, but --patients found no patient. Give a table with a patient "
            "column, or --patient-pattern."
        )
    if unknown:
        log.warning(f"{path} leaves out {counted(len(unknown), 'image')} without a patient.")
    for held in patients.values():
        unreadable, source = sum(bool(row.problem) for row in held), str(held[0].source or "")
        rows.append(
            [held[0].patient, len(held), unreadable, *_cells(as_one_patient(held), classes), source]
        )
    write_csv(path, _of_patients(classes), rows)

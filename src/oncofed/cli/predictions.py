"""The tables that `predict` writes."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute, check_replaceable, write_csv
from oncofed.base.grouping import gather
from oncofed.base.wording import counted, some_of
from oncofed.data.sources.patients import spelt_plainly

if TYPE_CHECKING:
    from oncofed.inference.model import Prediction

_OF_IMAGES = ["path", "probability", "predicted"]
_OF_PATIENTS = ["patient", "images", "unreadable", "probability", "predicted", "source"]
_IF_ANY = ("explanation", "problem")
log = logging.getLogger(__name__)


def check_outputs(out: Path, patients: Path | None, inputs: list[Path]) -> None:
    check_replaceable(out, _OF_IMAGES, "--out", _IF_ANY)
    if patients:
        check_replaceable(patients, _OF_PATIENTS, "--patients")
        if absolute(patients) in map(absolute, [out, *inputs]):
            raise OncofedError(f"--patients {patients} is named twice. Give it a file of its own.")


def write_and_show(
    found: list["Prediction"], out: Path, patients: Path | None, as_json: bool
) -> None:
    failed = [f"{row.path}: {row.problem}" for row in found if row.problem]
    if len(failed) == len(found):
        raise OncofedError(f"No image could be read. {some_of(failed, 5, ' ')}")
    if failed:
        log.warning(f"No score for {counted(len(failed), 'file')}. {some_of(failed, 5, ' ')}")
    columns = _OF_IMAGES + [n for n in _IF_ANY if any(getattr(r, n) for r in found)]
    rows = [
        [
            str(cell) if isinstance(cell, Path) else cell
            for cell in (getattr(row, n) for n in columns)
        ]
        for row in found
    ]
    write_csv(out, columns, rows)
    if patients:
        _write_patients(found, patients)
    if as_json:
        print(json.dumps([dict(zip(columns, row, strict=True)) for row in rows], indent=2))
    else:
        cancers = sum(row.predicted == 1 for row in found)
        print(f"{cancers:,} of {counted(len(found) - len(failed), 'image')} called cancer: {out}")


def _write_patients(found: list["Prediction"], path: Path) -> None:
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
        worst = max(held, key=lambda row: -1 if row.probability is None else row.probability)
        unreadable = sum(bool(row.problem) for row in held)
        rows.append(
            [
                held[0].patient,
                len(held),
                unreadable,
                worst.probability,
                worst.predicted,
                str(worst.source or ""),
            ]
        )
    write_csv(path, _OF_PATIENTS, rows)

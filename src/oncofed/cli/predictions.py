"""Writes the tables of `oncofed predict`."""

import json
from collections.abc import Mapping
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.files import absolute, check_replaceable, write_csv
from oncofed.base.grouping import gather
from oncofed.base.outputs import prepare_file, prepare_folder
from oncofed.base.progress import say
from oncofed.base.wording import counted, some_of
from oncofed.data.sources.patients import normalise_patient_id
from oncofed.inference.score_table import (
    OPTIONAL_COLUMNS,
    Scores,
    heading,
    score_cells,
    score_columns,
    table_of,
)
from oncofed.targets.contract import Target


def _patient_columns(targets: Mapping[str, Target]) -> list[str]:
    return ["patient", "images", "unreadable", *score_columns(targets), "source"]


def prepare_outputs(out: Path, patients: Path | None, explain: Path | None) -> None:
    """Refuses an output that could not be written, before the model is even loaded."""
    for flag, path in (("--out", out), ("--patients", patients)):
        if path:
            prepare_file(path, flag)
        if path and explain and absolute(explain).is_relative_to(absolute(path)):
            raise OncofedError(f"{flag} and --explain both need {path}. Give each its own name.")
    if explain:
        prepare_folder(explain, "--explain")


def check_outputs(
    out: Path, patients: Path | None, inputs: list[Path], targets: Mapping[str, Target]
) -> None:
    optional = [heading(column, name) for column in {"", *targets} for name in OPTIONAL_COLUMNS]
    check_replaceable(out, ["path", *score_columns(targets)], "--out", optional)
    if patients:
        check_replaceable(patients, _patient_columns(targets), "--patients")
        if absolute(patients) in map(absolute, [out, *inputs]):
            raise OncofedError(f"--patients {patients} is named twice. Give it a file of its own.")


def write_and_show(
    scores: Mapping[str, Scores],
    out: Path,
    patients: Path | None,
    as_json: bool,
    example: str = "image",
) -> None:
    predictions = next(iter(scores.values())).rows  # every model reads the same files
    failed = [
        f"{row.path}{f', {row.name}' if row.bag else ''}: {row.problem}"
        for row in predictions
        if row.probability is None
    ]
    noun = example if any(row.bag for row in predictions) else "file"
    if len(failed) == len(predictions) and not any(row.withheld for row in predictions):
        raise OncofedError(f"No {noun} could be scored. {some_of(failed, 5, ' ')}")
    if failed:
        log.warning(f"No score for {counted(len(failed), noun)}. {some_of(failed, 5, ' ')}")
    table = table_of(scores)
    write_csv(out, list(table), rows := list(zip(*table.values(), strict=True)))
    if patients:
        _write_patients(scores, example, patients)
    if as_json:
        print(json.dumps([dict(zip(table, row, strict=True)) for row in rows], indent=2))
        return
    said = []
    for column, (target, of_outcome) in scores.items():
        calls = [row.predicted for row in of_outcome if row.predicted is not None]
        summary = target.calls_in_words(calls, example)
        if withheld := sum(row.withheld for row in of_outcome):
            summary = f"{summary}, and no call on {withheld:,} more"
            summary = summary if calls else f"No call on {counted(withheld, example)}"
        said.append(f"{column}: " * bool(column) + summary)
    say("\n".join(said) + (f": {out}" if len(said) == 1 else f"\nAll scores: {out}"))


def _write_patients(scores: Mapping[str, Scores], example: str, path: Path) -> None:
    from oncofed.inference.loaded import as_one_patient

    first = next(iter(scores.values())).rows

    def patient_of(place: int) -> object:
        return (name := normalise_patient_id(first[place].patient)) and (first[place].source, name)

    patients = gather(range(len(first)), patient_of)
    unknown, rows = patients.pop(None, []), []
    if not patients:
        raise OncofedError(
            f"The {example}s are scored, but --patients found no patient. Give a table with a "
            "patient column, or --patient-pattern."
        )
    if unknown:
        log.warning(f"{path} leaves out {counted(len(unknown), example)} without a patient.")
    for places in patients.values():
        cells = [
            cell
            for target, predictions in scores.values()
            for cell in score_cells(as_one_patient([predictions[n] for n in places]), target)
        ]
        one, unreadable = first[places[0]], sum(first[n].probability is None for n in places)
        rows.append([one.patient, len(places), unreadable, *cells, str(one.source or "")])
    write_csv(path, _patient_columns({c: one.target for c, one in scores.items()}), rows)

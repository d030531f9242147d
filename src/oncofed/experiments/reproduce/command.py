"""Runs a published study's parts in turn, once it has said how long they will all take."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import cast

from oncofed.base.errors import OncofedError
from oncofed.base.events import each_message_once
from oncofed.base.progress import announce
from oncofed.base.wording import did_you_mean, duration
from oncofed.experiments.reproduce.aggregation import AggregationStudy
from oncofed.experiments.reproduce.contract import Part, PublishedStudy, Values
from oncofed.experiments.reproduce.transfer import TransferStudy
from oncofed.runs.folder import METRICS, Report, RunFolder
from oncofed.runs.results import Reproduced, write_results
from oncofed.runs.results.common import provenance
from oncofed.runs.results.grid import GridResults, Plan
from oncofed.tracking import tracked

STUDIES: dict[str, type[PublishedStudy]] = {
    "aggregation": AggregationStudy,
    "transfer": TransferStudy,
}


def reproduce(
    name: str,
    data: Sequence[Path],
    flags: Values,
    folder: RunFolder,
    report: Report,
    *,
    dry_run: bool,
) -> Reproduced | Plan:
    """Runs what is unfinished and returns the study's results, or for a dry run its plan."""
    if (kind := name.lower()) not in STUDIES:
        hint = did_you_mean(name, STUDIES) or f" Begin with {' or '.join(STUDIES)}."
        raise OncofedError(f'"{name}" is not one of the published studies.{hint}')
    folder.mark(kind)
    with each_message_once():  # since every part reads the same DATA
        study = STUDIES[kind](data, {k: v for k, v in flags.items() if v is not None})
        plan = _plan(study.parts, folder, report)
        if dry_run:
            return plan
        with folder.locked():
            folder.set_mark(kind)
            if plan.seconds:
                announce(f"Estimated time for the whole study: about {duration(plan.seconds)}.")
            parts = {}
            for number, part in enumerate(study.parts, start=1):
                announce(f"Part {number} of {len(study.parts)}: {part.title}.")
                parts[part.place] = _run(part, RunFolder(folder / part.place), report)
            warnings = (warning for part in parts.values() for warning in part.warnings)
            common = {
                **provenance(),
                "parts": parts,
                "data": next(iter(parts.values())).data,
                "warnings": list(dict.fromkeys(warnings)),
                "settings": study.settings,
            }
            results = study.results(folder, common)
            write_results(folder / METRICS, results)
            report(folder)
    return results


def _plan(parts: Sequence[Part], folder: RunFolder, report: Report) -> Plan:
    """Tries every part's settings and model, so that none is refused after hours of work."""
    rows, total = [], 0.0
    for part in parts:
        try:
            plan = part.command(part.settings, RunFolder(folder / part.place), report, dry_run=True)
        except OncofedError as error:
            if not ("weights" in error.settings and part.settings.values.get("models")):
                raise
            raise OncofedError(f"{error} Or name only the other --models.") from error
        total += (seconds := cast(Plan, plan).seconds)
        state = "to run" if seconds else "finished"
        rows.append({"work": part.title, "state": state, "seconds": seconds})
    return Plan(kind="plan", runs=rows, seconds=total)


def _run(part: Part, home: RunFolder, report: Report) -> GridResults:
    work = partial(part.command, part.settings, home, report, dry_run=False)
    return cast(GridResults, tracked(work, part.settings, home))

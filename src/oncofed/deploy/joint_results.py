"""A member's copy of the joint results. The site draws the pages itself, and so runs no peer's."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from oncofed.base.events import log
from oncofed.base.formats import Stored
from oncofed.base.progress import announce
from oncofed.federation.failures import Code, RefusalError
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.results import parse_results, write_results

JOINT = "joint"  # within the site's folder of a run
_UNDRAWN = ".undrawn"
_MOST_EVALUATIONS = 200


def store_joint_results(run: RunFolder, results: Stored, evaluations: Sequence[Stored]) -> None:
    try:
        of_run, external = parse_results(results), list(map(parse_results, evaluations))
    except ValidationError as error:
        raise RefusalError(Code.BAD_MESSAGE) from error
    are_evaluations = all(evaluation.kind == "evaluate" for evaluation in external)
    if of_run.kind != "federation" or not are_evaluations or len(external) > _MOST_EVALUATIONS:
        raise RefusalError(Code.BAD_MESSAGE)
    joint = run / JOINT
    shutil.rmtree(joint / files.EVALUATIONS, ignore_errors=True)
    for number, evaluation in enumerate(external, start=1):
        write_results(joint / files.EVALUATIONS / f"{number:03}" / files.METRICS, evaluation)
    write_results(joint / files.METRICS, of_run)
    (joint / _UNDRAWN).touch()


def undrawn_at(site_folder: Path) -> list[Path]:
    return sorted(site_folder.glob(f"{files.RUNS}/*/{JOINT}/{_UNDRAWN}"))


def draw_joint_reports(site_folder: Path, report: Report) -> None:
    for mark in undrawn_at(site_folder):
        stamp = mark.stat().st_mtime_ns
        try:
            report(RunFolder(mark.parent))
            announce(f"The joint report, model card and methods text are in {mark.parent}.")
        except Exception as error:  # whatever a coordinator's results may cause
            log.warning(f"The joint report in {mark.parent} could not be drawn: {error}")
        if mark.stat().st_mtime_ns == stamp:  # or newer results have come meanwhile
            mark.unlink()

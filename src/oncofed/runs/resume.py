"""Decides whether a folder needs a run, and leaves it with results and a report either way."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast

from oncofed.base.events import log
from oncofed.base.files import write_text
from oncofed.data.columns.cells import latest_requests
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.results import Trained, write_results
from oncofed.runs.results.model import RunResults
from oncofed.study.analyses import AnalysisSettings, analyses_in
from oncofed.study.file import to_toml
from oncofed.study.schema import EXTENDING_SETTINGS, Study

if TYPE_CHECKING:
    from oncofed.runs.federation import Federation

_Results = TypeVar("_Results", bound=Trained)


def start_or_resume(
    study: Study,
    folder: RunFolder,
    kind: str,
    fingerprint: str,
    connect: Callable[[], AbstractContextManager["Federation"]],
    report: Report,
    analyse: Callable[[RunResults, AnalysisSettings], RunResults],
) -> RunResults:
    """Runs the federation that `connect` gives, unless the folder already holds its results.

    analyse: adds what needs no model to a finished run's.
    """

    def work() -> RunResults:
        from oncofed.runs.run import run  # imports torch, which a finished run never needs

        with connect() as federation:
            return run(federation, folder)

    amend = partial(_amended, study=study, folder=folder, analyse=analyse)
    return finished_or(work, study, folder, kind, fingerprint, report, amend)


def finished_or(
    work: Callable[[], _Results],
    study: Study,
    folder: RunFolder,
    kind: str,
    fingerprint: str,
    report: Report,
    amend: Callable[[_Results], _Results] = lambda results: results,
) -> _Results:
    """Does the work under the folder's lock, unless its results are there, and draws the report."""
    with folder.locked():
        folder.check(study, fingerprint, kind)
        if finished := folder.finished(study):
            log.info(f"{folder.path} is already finished.")
            _explain_rounds_not_run(finished, study)
            results = amend(cast(_Results, finished))  # whose outcome `check` has compared
        else:
            results = work()
        if not folder.has_its_report(study):
            if not study.report_images:
                shutil.rmtree(folder / files.PICTURES, ignore_errors=True)
            folder.draw(report)
    return results


def _explain_rounds_not_run(results: Trained, study: Study) -> None:
    if isinstance(results, RunResults) and study.rounds > results.settings["rounds"]:
        place = "" if results.kind == "train" else ", with a new --out"
        log.warning(
            f"No further round was run, since this run stopped early after round "
            f"{results.last_round.round}. To run them all, add --patience 0{place}."
        )


def _amended(
    results: RunResults,
    study: Study,
    folder: RunFolder,
    analyse: Callable[[RunResults, AnalysisSettings], RunResults],
) -> RunResults:
    """Adds the analyses that the study asks for, and keeps those that were asked for before."""
    names, settings = AnalysisSettings.model_fields.keys(), results.settings | analyses_in(study)
    if study.subgroup:
        settings["subgroup"] = latest_requests(
            [*results.settings.get("subgroup", ()), *study.subgroup]
        )
    if settings == results.settings and not study.subgroup:  # whose column may have been corrected
        return results
    chosen = AnalysisSettings(**{name: settings[name] for name in names & settings.keys()})
    amended = analyse(results.model_copy(update={"settings": settings}), chosen)
    if amended.stored() != results.stored():
        folder.outdate_report()
        as_run = {name: settings[name] for name in EXTENDING_SETTINGS & settings.keys()}
        as_run = {k: tuple(v) if isinstance(v, list) else v for k, v in as_run.items()}
        write_text(folder / files.STUDY, to_toml(study.model_copy(update=as_run)))
        write_results(folder / files.METRICS, amended)
    return amended

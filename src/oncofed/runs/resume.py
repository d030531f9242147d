"""Decides whether a folder needs a run, and leaves it with results and a report either way."""

import logging
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from oncofed.base.files import write_text
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.results import write_results
from oncofed.runs.results.model import RunResults
from oncofed.study.file import to_toml
from oncofed.study.schema import Study

if TYPE_CHECKING:
    from oncofed.runs.federation import Federation

log = logging.getLogger(__name__)


def start_or_resume(
    study: Study,
    folder: RunFolder,
    kind: str,
    fingerprint: str,
    connect: Callable[[], AbstractContextManager["Federation"]],
    report: Report,
    amend: Callable[[RunResults], RunResults] = lambda results: results,
) -> RunResults:
    """Runs the federation that `connect` gives, unless the folder already holds its results.

    amend: adds what needs no model, and so can be asked of a finished run too.
    """
    with folder.locked():
        folder.check(study, fingerprint, kind)
        if results := folder.finished(study):
            log.info(f"{folder.path} is already finished.")
        else:
            from oncofed.runs.run import run  # imports torch, which a finished run never needs

            with connect() as federation:
                results = run(federation, folder)
        if (amended := amend(results)).stored() != results.stored():
            results = amended
            (folder / files.REPORT).unlink(missing_ok=True)
            as_run = {name: results.settings[name] for name in ("rounds", "baselines")}
            write_text(folder / files.STUDY, to_toml(study.model_copy(update=as_run)))
            write_results(folder / files.METRICS, results)
        if not folder.has_its_report(study):
            if not study.report_images:
                shutil.rmtree(folder / files.PICTURES, ignore_errors=True)
            report(folder)
    return results

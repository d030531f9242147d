"""Runs a study's folds, and then its final model."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from oncofed.base.errors import DivergedError, RunFailedError
from oncofed.base.events import log
from oncofed.base.progress import announce, bar
from oncofed.base.wording import counted
from oncofed.data.survey import Survey
from oncofed.experiments.folds.plan import FoldRun, runs_of
from oncofed.experiments.workers import Job, threads_per_worker, workers_for
from oncofed.federation.failures import DIVERGED
from oncofed.runs.folder import Report, RunFolder, no_report
from oncofed.runs.partition import Partition, partition, survey_for
from oncofed.runs.results.model import RunResults
from oncofed.runs.resume import start_or_resume
from oncofed.runs.simulation.train import analysed_again, simulated, train, with_columns_checked
from oncofed.study.grids import WorkerSettings
from oncofed.study.schema import Study

if TYPE_CHECKING:
    from oncofed.runs.simulation.federation import Simulation


def cross_validate(
    study: Study,
    folder: RunFolder,
    report: Report,
    workers: WorkerSettings,
    surveyed: Survey | None = None,
) -> RunResults:
    """Starts, resumes or extends a run of folds. surveyed: its DATA, if that has been read."""
    folder.check(study)  # before reading any image
    survey = surveyed or survey_for(study)
    whole = with_columns_checked(partition(study, survey))
    connect = partial(_after_folds, whole, survey, folder, workers)
    analyse = partial(analysed_again, whole, folder)
    return start_or_resume(study, folder, "train", whole.fingerprint(), connect, report, analyse)


@contextmanager
def _after_folds(
    whole: Partition, survey: Survey, folder: RunFolder, workers: WorkerSettings
) -> Iterator["Simulation"]:
    """Runs the unfinished folds, and then yields the simulation of the final model."""
    from oncofed.experiments.folds.final import FinalModel
    from oncofed.runs.simulation.time_estimate import TimeEstimator, announce_if_long, is_slight

    for warning in whole.warnings:
        log.warning(warning)
    runs = runs_of(whole, survey, folder, threads_per_worker(workers, whole.study))
    to_run = [run for run in runs if not run.is_finished()]
    if folder.mark("train") is None:
        folder.begin(whole.study, whole.fingerprint())
    if to_run:
        if len(to_run) > 1 and not is_slight(whole, whole.study.rounds, from_start=True):
            seconds = TimeEstimator().seconds(whole, folder) * len(to_run) / len(runs)
            announce_if_long(seconds / min(workers.jobs, len(to_run)), whole.study)
        _run(to_run, survey, folder, workers)
    with simulated(whole, folder, "Final model", partial(FinalModel, runs=runs)) as final:
        yield final


def _run(runs: list[FoldRun], survey: Survey, folder: RunFolder, settings: WorkerSettings) -> None:
    failures = []
    with workers_for(settings) as workers, bar("Folds", len(runs)) as advance:
        for run in runs:
            work = partial(train, folder=run.home, report=no_report, surveyed=survey)
            workers.add(Job(work, run.dealt.study, folder.path, run.place))
        for number, (job, failure) in enumerate(workers.results(), start=1):
            advance(1)
            if failure:
                failures.append(f"{job.tag}: {failure}")
            else:
                announce(f"Finished {number} of {counted(len(runs), 'fold')}: {job.tag}")
    if failures:
        kind = DivergedError if any(DIVERGED in message for message in failures) else RunFailedError
        raise kind(f"{counted(len(failures), 'fold')} failed. {failures[0]}")

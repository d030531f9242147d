"""Chooses how a simulated study is run: as one run, or as folds and a final model."""

from oncofed.base.errors import OncofedError
from oncofed.experiments.folds.command import cross_validate
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.results.model import RunResults
from oncofed.runs.simulation.train import train
from oncofed.study.grids import WorkerSettings
from oncofed.study.schema import Study


def train_study(
    study: Study, folder: RunFolder, report: Report, workers: WorkerSettings | None = None
) -> RunResults:
    """Starts, resumes or extends the study's run."""
    workers = workers or WorkerSettings()
    if not study.cross_validates and (workers.jobs > 1 or workers.scheduler):
        raise OncofedError(
            "--jobs and --scheduler run folds side by side. Add --folds K, or leave them out."
        )
    if study.cross_validates:
        results = cross_validate(study, folder, report, workers)
    else:
        results = train(study, folder, report)
    if study.test_only:
        from oncofed.experiments.test_only import evaluate_test_only  # which imports torch

        evaluate_test_only(study, folder, report)
    return results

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
    if study.cross_validates:
        return cross_validate(study, folder, report, workers)
    if workers.jobs > 1 or workers.scheduler:
        raise OncofedError(
            "--jobs and --scheduler run folds side by side. Add --folds K, or leave them out."
        )
    return train(study, folder, report)

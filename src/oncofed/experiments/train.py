"""Chooses how a simulated study is run: as one run, as folds and a final model, or by outcome."""

from oncofed.base.errors import OncofedError
from oncofed.data.survey import Survey
from oncofed.experiments.folds.command import cross_validate
from oncofed.runs.folder import Report, RunFolder, no_report
from oncofed.runs.outcomes.command import train_each
from oncofed.runs.outcomes.surveys import of_outcome, read_outcomes
from oncofed.runs.partition import partition, survey_for
from oncofed.runs.results import Trained
from oncofed.runs.results.outcomes import OutcomesResults
from oncofed.runs.results.survival import SurvivalResults
from oncofed.runs.resume import finished_or
from oncofed.runs.simulation.train import train, with_columns_checked
from oncofed.study.grids import WorkerSettings
from oncofed.study.schema import Study


def train_study(
    study: Study, folder: RunFolder, report: Report, workers: WorkerSettings | None = None
) -> Trained | OutcomesResults:
    """Starts, resumes or extends the study's run."""
    workers = workers or WorkerSettings()
    if not study.cross_validates and (workers.jobs > 1 or workers.scheduler):
        raise OncofedError(
            "--jobs and --scheduler run folds side by side. Add --folds K, or leave them out."
        )
    if study.has_several_outcomes:
        return _train_outcomes(study, folder, report, workers)
    return _train_one(study, folder, report, workers)


def _train_one(
    study: Study,
    folder: RunFolder,
    report: Report,
    workers: WorkerSettings,
    surveyed: Survey | None = None,
) -> Trained:
    results: Trained
    if study.is_of_survival:
        results = _train_survival(study, folder, report)
    elif study.cross_validates:
        results = cross_validate(study, folder, report, workers, surveyed)
    else:
        results = train(study, folder, report, surveyed)
    if study.test_only:
        from oncofed.experiments.test_only import evaluate_test_only  # which imports torch

        evaluate_test_only(study, folder, report)
    return results


def _train_outcomes(
    study: Study, folder: RunFolder, report: Report, workers: WorkerSettings
) -> OutcomesResults:
    folder.check(study)  # before reading any image
    outcomes = {c: (one, survey_for(one, read)) for c, (one, read) in read_outcomes(study).items()}
    for column, (one, survey) in outcomes.items():
        with of_outcome(column):
            with_columns_checked(partition(one, survey))

    def work(column: str, place: RunFolder) -> Trained:
        one, survey = outcomes[column]
        with of_outcome(column):
            return _train_one(one, place, no_report, workers, survey)

    return train_each(study, work, folder, "train", report)


def _train_survival(study: Study, folder: RunFolder, report: Report) -> SurvivalResults:
    folder.check(study)  # before reading any image
    survey = survey_for(study)
    data = with_columns_checked(partition(study, survey))

    def work() -> SurvivalResults:
        from oncofed.runs.survival.simulation import simulate  # which imports torch

        return simulate(data, survey, folder)

    return finished_or(work, study, folder, "train", data.fingerprint(), report)

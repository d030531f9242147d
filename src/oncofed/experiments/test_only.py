"""Scores a simulated run's model at the sites that `--test-only` kept out of its training."""

from dataclasses import replace

from oncofed.base.files import digest_of, safe_name
from oncofed.base.progress import announce
from oncofed.data.account import account_of
from oncofed.data.columns.covariates import with_covariates
from oncofed.inference.evaluate import write_evaluation
from oncofed.inference.loaded import LoadedModel
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.partition import read_data, ready_for
from oncofed.runs.results import Evaluated, read_results
from oncofed.study.checking import checked
from oncofed.study.schema import Study
from oncofed.study.settings import EvaluateSettings


def evaluate_test_only(study: Study, run: RunFolder, report: Report) -> None:
    """Writes the evaluation, unless the run holds that of its present model."""
    folder = RunFolder(run / files.EVALUATIONS / f"at-{safe_name(min(study.test_only))}")
    if (folder / files.REPORT).exists() and (folder / files.METRICS).exists():
        earlier = read_results(folder / files.METRICS)
        if isinstance(earlier, Evaluated) and earlier.model_digest == digest_of(run / files.MODEL):
            return
    settings = checked(
        EvaluateSettings, study.model_dump(include=set(EvaluateSettings.model_fields))
    )
    loaded, survey = LoadedModel(run / files.MODEL, settings), ready_for(study, read_data(study))
    images = [replace(i, split="test") for i in survey.images if i.site in study.test_only]
    images, warnings = with_covariates(images, loaded.metadata.covariates, required=False)
    account = account_of(replace(survey, images=images), study.find_copies)
    folder.set_mark("evaluate")
    write_evaluation(loaded, images, account, warnings, [], settings, folder, report)
    report(run)
    announce(f"The test at the sites that did not train is in {folder.path}.")

"""Writes the evaluation of a model of survival."""

from collections.abc import Mapping
from typing import Any

from oncofed.base.events import log
from oncofed.data.account import SplitCounts
from oncofed.data.columns.subgroups import subgroups_of
from oncofed.inference.loaded import LoadedModel
from oncofed.runs import folder as files
from oncofed.runs.evaluation.analyses import cohort_parts
from oncofed.runs.results import write_results
from oncofed.runs.results.survival import SurvivalResults
from oncofed.runs.survival.from_predictions import ImageRisks, scored_test
from oncofed.runs.survival.scores import alarms_in, doubts_in
from oncofed.study.analyses import AnalysisSettings


def write_survival_evaluation(
    risks: ImageRisks,
    counts: Mapping[str, SplitCounts],
    loaded: LoadedModel,
    settings: AnalysisSettings,
    common: dict[str, Any],
    folder: files.RunFolder,
    report: files.Report,
) -> SurvivalResults:
    """Scores the risks. common: the fields that the results of any evaluation have."""
    outcome, covariates = common["data"].outcome, loaded.classifier.covariates
    subgroups = subgroups_of(risks.images, settings.subgroup)
    test = scored_test(risks, counts, outcome, covariates, subgroups)
    alarms, doubts = alarms_in(test, outcome), doubts_in(test, outcome, has_noise=False)
    for doubt in doubts:
        log.warning(doubt)
    changes = {
        "alarms": alarms + common["alarms"],
        "warnings": alarms + common["warnings"] + doubts,
        "cohort": cohort_parts(risks.images, subgroups, [c.column for c in covariates.columns]),
    }
    results = SurvivalResults(**test.given | common | changes)
    with folder.locked():
        risks.write(folder / files.PREDICTIONS)
        write_results(folder / files.METRICS, results)
        report(folder)
    return results

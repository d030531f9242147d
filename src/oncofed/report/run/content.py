"""The report of one model: a run's, or an evaluation's."""

import base64
from typing import Any

import numpy as np

from oncofed.base.grouping import gather
from oncofed.base.wording import printable
from oncofed.report.content import Content, picture_in
from oncofed.report.curves import OneVsRest
from oncofed.report.run import (
    cohort,
    covariates,
    external,
    folds,
    joining,
    marks,
    methods,
    next_steps,
    privacy,
    subgroups,
    use,
    words,
)
from oncofed.report.run.checklist import checklist_of
from oncofed.report.run.forest import forest
from oncofed.report.run.plots import figures_of
from oncofed.report.run.tables import tables_of
from oncofed.report.scores import estimate
from oncofed.report.targets import target_report
from oncofed.runs import folder as files
from oncofed.runs.evaluation.analyses import unbinned
from oncofed.runs.predictions import read_predictions
from oncofed.runs.results.model import Case, OfOneModel


def content(results: OfOneModel, folder: files.RunFolder) -> Content:
    figures = figures_of(results) | {"flow": cohort.flow(results)}
    tables = cohort.tables(results) | tables_of(results)
    tables |= {"operating-points": use.table(results), "subgroups": subgroups.table(results)}
    tables |= {"subtypes": next_steps.subtypes_table(results)} if results.subtypes else {}
    outcome, one_vs_rest = target_report(results), _labels_and_probabilities(results, folder)
    figures |= outcome.figures(results, one_vs_rest)
    tables |= outcome.tables(results, one_vs_rest)
    if results.subgroups:
        figures["subgroups"] = forest(results)
    helpers: dict[str, Any] = {
        "subgroups": subgroups,
        "covariates": covariates,
        "folds": folds,
        "joining": joining,
        "marks": marks,
        "next_steps": next_steps,
        "privacy": privacy,
        "words": words,
        "estimate": estimate,
        "outcome": outcome,
        "noun": results.data.noun,
        "cases": _cases(results, folder),
    }
    if results.kind == "evaluate":
        tables |= {"privacy": privacy.table(results)} if results.is_from_sums else {}
        tables |= {"own-gain": joining.own_table(results, results.alone)} if results.alone else {}
        return Content({files.REPORT: "report.html"}, tables, figures, helpers)
    evaluations = external.evaluations_in(folder)
    tables |= folds.tables(results) | {"validation": external.table(results, evaluations)}
    tables["privacy"] = privacy.table(results)
    if results.covariates:
        tables["covariates"] = covariates.table(results, results.covariates)
    if joining.has_own_heads(results):
        tables["personal"] = joining.table(results)
    helpers |= {"evaluations": evaluations, "methods": methods.parts_of(results, evaluations)}
    helpers["checklist"] = checklist_of(results)
    # The report comes last, so that a folder which has it has the rest.
    names = files.MODEL_CARD, files.METHODS, files.CHECKLIST, files.REPORT
    return Content({name: name for name in names}, tables, figures, helpers)


def _cases(results: OfOneModel, folder: files.RunFolder) -> dict[str, list[tuple[Case, str]]]:
    """Returns each case with its JPEG in base 64, grouped by title."""
    cases = [
        (case, base64.b64encode(path.read_bytes()).decode())
        for case in results.cases
        if (path := picture_in(folder, case.file))
    ]
    return gather(cases, lambda pair: target_report(results).case_title(pair[0]))


def _labels_and_probabilities(results: OfOneModel, folder: files.RunFolder) -> list[OneVsRest]:
    """Returns the test's labels and probabilities: of cancer, or of each class against the rest."""
    if results.is_from_sums:  # a coordinator has nothing of any one image
        return list(map(unbinned, results.histograms))
    predictions = read_predictions(folder / files.PREDICTIONS).predictions
    sizes = {printable(site): scores.test.sizes for site, scores in results.sites.items()}
    rows = zip(predictions.sites, predictions.labels, strict=True)
    is_scored = [sizes[printable(site)][label] > 0 for site, label in rows]
    predictions = predictions.only(np.array(is_scored))  # a site may withhold a class
    if len(predictions.labels) != results.test.images:
        raise ValueError("rows are missing")
    return [(binary.labels, binary.probabilities) for binary in predictions.against_the_rest()]

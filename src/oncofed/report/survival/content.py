"""The report of a model of survival: a run's, or an evaluation's."""

from typing import Any

from oncofed.report.content import Content
from oncofed.report.run import cohort, covariates, external, privacy
from oncofed.report.run import words as of_the_data
from oncofed.report.run.plots import sites_figure
from oncofed.report.scores import measured
from oncofed.report.survival import methods, words
from oncofed.report.survival.plots import figures_of
from oncofed.report.survival.tables import by_part, tables_of
from oncofed.report.targets import target_report
from oncofed.runs import folder as files
from oncofed.runs.results.survival import SurvivalResults


def content(results: SurvivalResults, folder: files.RunFolder) -> Content:
    figures = {"sites": sites_figure(results), "flow": cohort.flow(results)} | figures_of(results)
    tables = cohort.tables(results) | tables_of(results)
    helpers: dict[str, Any] = {
        "covariates": covariates,
        "privacy": privacy,
        "words": words,
        "of_the_data": of_the_data,
        "measured": measured,
        "outcome": target_report(results),
        "noun": results.data.noun,
    }
    pages = {files.REPORT: "survival.html"}
    if results.kind != "evaluate" or results.is_from_sums:
        tables["privacy"] = privacy.table(results)
    if results.kind == "evaluate":
        return Content(pages, tables, figures, helpers)
    evaluations = external.evaluations_in(folder)
    rows = [(name, e) for name, e in evaluations.by_name.items() if isinstance(e, SurvivalResults)]
    tables["validation"] = by_part(results, "Data", [("Internal", results), *rows] if rows else [])
    helpers |= {
        "evaluations": evaluations,
        "methods": methods.parts_of(results, evaluations),
        "checklist": methods.checklist_of(results),
    }
    texts = {files.MODEL_CARD: "survival-card.md"} | {
        n: n for n in (files.METHODS, files.CHECKLIST)
    }
    # The report comes last, so that a folder which has it has the rest.
    return Content(texts | pages, tables, figures, helpers)

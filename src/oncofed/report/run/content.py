"""The report of one model: a run's, or an evaluation's."""

import base64
from typing import Any

import numpy as np

from oncofed.base.files import rows_in, undefused
from oncofed.base.grouping import gather
from oncofed.base.wording import printable
from oncofed.report.content import Content, picture_in
from oncofed.report.figures import figures_of
from oncofed.report.run import (
    cohort,
    covariates,
    external,
    folds,
    joining,
    methods,
    subgroups,
    use,
    words,
)
from oncofed.report.run.forest import forest
from oncofed.report.run.tables import NAMES, estimate, tables_of
from oncofed.runs import folder as files
from oncofed.runs.results.model import Case, OfOneModel
from oncofed.runs.scoring.analyses import unbinned


def content(results: OfOneModel, folder: files.RunFolder) -> Content:
    predictions = _labels_and_probabilities(results, folder)
    figures = figures_of(results, *predictions) | {"flow": cohort.flow(results)}
    tables = cohort.tables(results) | tables_of(results)
    tables |= {"operating-points": use.table(results), "subgroups": subgroups.table(results)}
    if results.test.auc is not None:
        figures["decision-curve"] = use.decision_curve(*predictions)
        tables["decision-curve"] = use.decision_table(*predictions)
    if results.subgroups:
        figures["subgroups"] = forest(results)
    helpers: dict[str, Any] = {
        "subgroups": subgroups,
        "covariates": covariates,
        "folds": folds,
        "joining": joining,
        "words": words,
        "estimate": estimate,
        "names": NAMES,
        "cases": _cases(results, folder),
    }
    if results.kind == "evaluate":
        return Content({files.REPORT: "report.html"}, tables, figures, helpers)
    evaluations = external.evaluations_in(folder)
    tables |= folds.tables(results) | {"validation": external.table(results, evaluations)}
    if results.covariates:
        tables["covariates"] = covariates.table(results, results.covariates)
    if results.personal:
        tables["personal"] = joining.table(results)
    helpers |= {"evaluations": evaluations, "methods": methods.parts_of(results, evaluations)}
    # The report comes last, so that a folder which has it has the rest.
    names = files.MODEL_CARD, files.METHODS, files.CHECKLIST, files.REPORT
    return Content({name: name for name in names}, tables, figures, helpers)


def _cases(results: OfOneModel, folder: files.RunFolder) -> dict[str, list[tuple[Case, str]]]:
    """By title, each case with its JPEG in base 64."""
    titles = {
        (1, 1): "Cancers found",
        (1, 0): "Cancers missed",
        (0, 0): "Cleared",
        (0, 1): "False alarms",
    }
    cases = [
        (case, base64.b64encode(path.read_bytes()).decode())
        for case in results.cases
        if (path := picture_in(folder, case.file))
    ]
    return gather(cases, lambda each: titles[each[0].label, each[0].predicted])


def _labels_and_probabilities(
    results: OfOneModel, folder: files.RunFolder
) -> tuple[np.ndarray, np.ndarray]:
    if results.histogram is not None:  # a coordinator has nothing of any one image
        return unbinned(results.histogram)
    scored = {
        printable(site): (own.test.others, own.test.cancers) for site, own in results.sites.items()
    }
    rows = [  # less those of a class that its site withholds
        row
        for row in rows_in(folder / files.PREDICTIONS)
        if scored[printable(undefused(row["site"]))][int(row["label"])]
    ]
    if len(rows) != results.test.images:
        raise ValueError("rows are missing")
    return np.array([int(r["label"]) for r in rows]), np.array(
        [float(r["probability"]) for r in rows]
    )

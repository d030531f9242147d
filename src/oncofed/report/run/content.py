"""The report of one model: a run's, or an evaluation's."""

import base64

import numpy as np

from oncofed.base.files import rows_in, undefused
from oncofed.base.grouping import gather
from oncofed.base.wording import printable
from oncofed.report.content import Content, picture_in
from oncofed.report.figures import figures_of
from oncofed.report.run import subgroups, words
from oncofed.report.run.forest import forest
from oncofed.report.run.tables import NAMES, estimate, tables_of
from oncofed.runs import folder as files
from oncofed.runs.results.model import Case, OfOneModel


def content(results: OfOneModel, folder: files.RunFolder) -> Content:
    figures = figures_of(results, *_labels_and_probabilities(results, folder))
    tables = tables_of(results) | {"subgroups": subgroups.table(results)}
    if results.subgroups:
        figures["subgroups"] = forest(results)
    helpers = {
        "subgroups": subgroups,
        "words": words,
        "estimate": estimate,
        "names": NAMES,
        "cases": _cases(results, folder),
    }
    pages = {files.REPORT: "report.html"}
    if results.kind != "evaluate":
        pages[files.MODEL_CARD] = "model-card.md"
    return Content(pages, tables, figures, helpers)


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
        given, *counts = np.reshape(results.histogram, (-1, 3)).T
        repeats = np.concatenate(counts).astype(int)
        return np.repeat([0, 1], len(given)).repeat(repeats), np.tile(given, 2).repeat(repeats)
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

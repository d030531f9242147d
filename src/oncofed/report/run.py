"""The report of one model: a run's, or an evaluation's."""

import base64

import numpy as np

from oncofed.data.groups import gather
from oncofed.experiments import run_folder as files
from oncofed.files import rows_in
from oncofed.report import words
from oncofed.report.content import Content, picture_in
from oncofed.report.figures import figures_of
from oncofed.report.tables import NAMES, Metrics, estimate, tables_of


def content(metrics: Metrics, folder: files.RunFolder) -> Content:
    figures = figures_of(metrics, *_labels_and_probabilities(metrics, folder))
    helpers = {
        "words": words,
        "estimate": estimate,
        "names": NAMES,
        "cases": _cases(metrics, folder),
    }
    pages = {files.REPORT: "report.html"}
    if metrics["kind"] != "evaluate":
        pages[files.MODEL_CARD] = "model-card.md"
    return Content(pages, tables_of(metrics), figures, helpers)


def _cases(metrics: Metrics, folder: files.RunFolder) -> dict[str, list[Metrics]]:
    titles = {
        (1, 1): "Cancers found",
        (1, 0): "Cancers missed",
        (0, 0): "Cleared",
        (0, 1): "False alarms",
    }
    cases = [
        case | {"jpeg": base64.b64encode(path.read_bytes()).decode()}
        for case in metrics.get("cases", [])
        if (path := picture_in(folder, case))
    ]
    return gather(cases, lambda case: titles[case["label"], case["predicted"]])


def _labels_and_probabilities(
    metrics: Metrics, folder: files.RunFolder
) -> tuple[np.ndarray, np.ndarray]:
    if "histogram" in metrics:  # a coordinator has nothing of any one image
        given, *counts = np.reshape(metrics["histogram"], (-1, 3)).T
        repeats = np.concatenate(counts).astype(int)
        return np.repeat([0, 1], len(given)).repeat(repeats), np.tile(given, 2).repeat(repeats)
    minimum = metrics["settings"].get("min_class_images", 0)
    by_class = gather(rows_in(folder / files.PREDICTIONS), lambda row: (row["site"], row["label"]))
    rows = [
        (int(r["label"]), float(r["probability"]))
        for held in by_class.values()
        if len(held) >= minimum
        for r in held
    ]
    if not rows and minimum:
        return np.zeros(0), np.zeros(0)
    labels, probabilities = zip(*rows, strict=True)
    return np.array(labels), np.array(probabilities)

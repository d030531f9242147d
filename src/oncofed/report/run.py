"""The report of one model: a run's, or an evaluation's."""

import csv

import numpy as np

from oncofed.experiments import run_folder as files
from oncofed.report import words
from oncofed.report.content import Content
from oncofed.report.figures import figures_of
from oncofed.report.tables import Metrics, estimate, tables_of


def content(metrics: Metrics, folder: files.RunFolder) -> Content:
    figures = figures_of(metrics, *_labels_and_probabilities(metrics, folder))
    helpers = {"words": words, "estimate": estimate}
    return Content({files.REPORT: "report.html"}, tables_of(metrics), figures, helpers)


def _labels_and_probabilities(
    metrics: Metrics, folder: files.RunFolder
) -> tuple[np.ndarray, np.ndarray]:
    if "histogram" in metrics:  # a coordinator has nothing of any one image
        given, *counts = np.reshape(metrics["histogram"], (-1, 3)).T
        repeats = np.concatenate(counts).astype(int)
        return np.repeat([0, 1], len(given)).repeat(repeats), np.tile(given, 2).repeat(repeats)
    with (folder / files.PREDICTIONS).open(
        encoding="utf-8-sig", errors="replace", newline=""
    ) as file:
        rows = [(int(row["label"]), float(row["probability"])) for row in csv.DictReader(file)]
    labels, probabilities = zip(*rows, strict=True)
    return np.array(labels), np.array(probabilities)

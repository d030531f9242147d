"""Writes report.html, which needs no other file, and its figures and tables beside it."""

import base64
import csv
import io
import warnings
from pathlib import Path

import jinja2
import matplotlib
import numpy as np

from oncofed.errors import OncofedError
from oncofed.experiments import run_folder as files
from oncofed.files import write_bytes, write_text
from oncofed.report import words
from oncofed.report.figures import STYLE, figures_of
from oncofed.report.tables import Estimate, Metrics, estimate, tables_of

_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}  # so a redraw changes no byte


def write_report(folder: files.RunFolder) -> Path:
    if not (folder / files.METRICS).is_file():
        raise OncofedError(
            f"{folder.path} is not a finished run: it has no {files.METRICS}. "
            "Check the path, or run its train command again to finish it."
        )
    metrics = files.read_json(folder / files.METRICS)
    try:
        labels, probabilities = _read_predictions(folder / files.PREDICTIONS)
        tables = tables_of(metrics)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise OncofedError(
            f"{files.METRICS} or {files.PREDICTIONS} in {folder.path} is missing or damaged. "
            f"Delete {files.METRICS} and run the same command again to write both anew."
        ) from error
    for name, table in tables.items():
        table.write(folder / files.TABLES / f"{name}.csv")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("oncofed.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["estimate"] = lambda cell: isinstance(cell, Estimate)
    page = environment.get_template("report.html").render(
        metrics=metrics,
        words=words,
        estimate=estimate,
        tables=tables,
        figures=_write_figures(metrics, labels, probabilities, folder / files.FIGURES),
    )
    write_text(folder / files.REPORT, page)
    return folder / files.REPORT


def _read_predictions(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = [(int(row["label"]), float(row["probability"])) for row in csv.DictReader(file)]
    labels, probabilities = zip(*rows, strict=True)
    return np.array(labels), np.array(probabilities)


def _write_figures(
    metrics: Metrics, labels: np.ndarray, probabilities: np.ndarray, folder: Path
) -> dict[str, str]:
    """Returns each figure as an address that holds it."""
    embedded = {}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables show such names
        for name, figure in figures_of(metrics, labels, probabilities).items():
            for kind, metadata in _UNDATED.items():
                drawn = io.BytesIO()
                figure.savefig(drawn, format=kind, metadata=metadata)
                write_bytes(folder / f"{name}.{kind}", drawn.getvalue(), durable=False)
            svg = base64.b64encode((folder / f"{name}.svg").read_bytes()).decode()
            embedded[name] = f"data:image/svg+xml;base64,{svg}"
    return embedded

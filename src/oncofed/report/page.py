"""Writes report.html, which needs no other file, and its figures and tables beside it."""

import base64
import io
import re
import warnings
from itertools import product
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from oncofed.errors import OncofedError
from oncofed.experiments import run_folder as files
from oncofed.files import write_bytes, write_text
from oncofed.report import comparison, run, transfer
from oncofed.report.figures import GREY, STYLE
from oncofed.report.table import Estimate, shown

_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}  # so a redraw changes no byte
_CONTENTS = {"compare": comparison.content, "tune": transfer.content}


def write_report(folder: files.RunFolder, *, images: bool = True) -> Path:
    if not (folder / files.METRICS).is_file():
        raise OncofedError(
            f"{folder.path} is not a finished run: it has no {files.METRICS}. "
            "Check the path, or run its command again to finish it."
        )
    metrics = files.read_json(folder / files.METRICS)
    if not images:
        for holder in (metrics, *metrics.get("scenarios", [])):
            holder.update(cases=[], pictures=[])
        for row in metrics.get("results", []):  # the reports that this one links to
            if (folder / row["folder"] / files.METRICS).exists() and ".." not in Path(
                row["folder"]
            ).parts:
                write_report(files.RunFolder(folder / row["folder"]), images=False)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables show such names
        try:
            content = _CONTENTS.get(metrics["kind"], run.content)(metrics, folder)
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise OncofedError(
                f"{files.METRICS} or {files.PREDICTIONS} in {folder.path} is missing or damaged. "
                f"Delete {files.METRICS} and run the same command again to write both anew."
            ) from error
        figures = {}
        for name, figure in content.figures.items():
            if metrics["data"]["synthetic"]:
                figure.suptitle("Synthetic images", x=0.99, ha="right", size=8, color=GREY)
            figures[name] = _write_figure(figure, folder / files.FIGURES, name)
    tables = {name: table for name, table in content.tables.items() if table.rows}
    for name, table in tables.items():
        table.write(folder / files.TABLES, name)
    _remove_outdated(folder, {files.FIGURES: list(figures), files.TABLES: list(tables)})
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("oncofed.report"),
        autoescape=jinja2.select_autoescape(disabled_extensions=["md"], default=True),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.tests["estimate"] = lambda cell: isinstance(cell, Estimate)
    environment.filters["shown"] = shown
    environment.filters["text"] = _as_markdown_text
    known = {"metrics": metrics, "tables": tables, "figures": figures, **content.helpers}
    for name, template in content.pages.items():
        write_text(folder / name, environment.get_template(template).render(known))
    return folder / files.REPORT


def _as_markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", " ".join(text.split()))


def _remove_outdated(folder: files.RunFolder, drawn: dict[str, list[str]]) -> None:
    """What an earlier drawing wrote and this one did not, but nothing that the user put there."""
    for place, kinds in ((files.FIGURES, ("svg", "pdf")), (files.TABLES, ("csv", "tex"))):
        record = folder / place / ".drawn"
        before = record.read_text("utf-8").split() if record.exists() else []
        for name, kind in product(set(before) - set(drawn[place]), kinds):
            record.with_name(f"{Path(name).name}.{kind}").unlink(missing_ok=True)
        write_bytes(record, "\n".join(drawn[place]).encode(), durable=False)


def _write_figure(figure: Figure, folder: Path, name: str) -> str:
    """Returns an address that holds it."""
    for kind, metadata in _UNDATED.items():
        drawn = io.BytesIO()
        figure.savefig(drawn, format=kind, metadata=metadata)
        write_bytes(folder / f"{name}.{kind}", drawn.getvalue(), durable=False)
        figure.set_layout_engine("none")  # laid out once is enough
    svg = base64.b64encode((folder / f"{name}.svg").read_bytes()).decode()
    return f"data:image/svg+xml;base64,{svg}"

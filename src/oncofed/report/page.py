"""Writes report.html, which needs no other file, and its figures and tables beside it."""

import base64
import io
import re
import warnings
from collections.abc import Iterable
from functools import cache
from itertools import product
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from oncofed.base.errors import OncofedError
from oncofed.base.files import write_bytes, write_text
from oncofed.base.wording import printable
from oncofed.models.hub import names
from oncofed.report import latex
from oncofed.report.compare import content as comparison
from oncofed.report.content import Content
from oncofed.report.figures import GREY, STYLE
from oncofed.report.modalities import modality_words
from oncofed.report.outcomes import content as outcomes
from oncofed.report.reproduce import aggregation as aggregation_study
from oncofed.report.reproduce import transfer as transfer_study
from oncofed.report.run import content as run
from oncofed.report.settings import settings_in_use
from oncofed.report.sharing import shareable
from oncofed.report.survival import content as survival
from oncofed.report.table import Estimate, Table, shown
from oncofed.report.tune import content as transfer
from oncofed.runs import folder as files
from oncofed.runs.results import Reproduced, Results, read_results
from oncofed.runs.results.grid import GridResults
from oncofed.runs.results.outcomes import OutcomesResults
from oncofed.runs.results.survival import SurvivalResults

_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}  # so a redraw changes no byte


def write_report(folder: files.RunFolder, *, images: bool = True) -> Path:
    if not (folder / files.METRICS).is_file():
        raise OncofedError(
            f"{folder.path} is not a finished run: it has no {files.METRICS}. "
            "Check the path, or run its command again to finish it."
        )
    results = read_results(folder / files.METRICS)
    if not images:
        results = _without_images(results, folder)
    results = shareable(results)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables show such names
        try:
            content = _content_of(results, folder)
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise OncofedError(
                f"{files.METRICS} or {files.PREDICTIONS} in {folder.path} is missing or damaged. "
                f"Delete {files.METRICS} and run the same command again to write both anew."
            ) from error
        figures = {}
        for name, figure in content.figures.items():
            if results.data.synthetic:
                figure.suptitle("Synthetic images", x=0.99, ha="right", size=8, color=GREY)
            figures[name] = _write_figure(figure, folder / files.FIGURES, name)
    tables = {name: table for name, table in content.tables.items() if table.rows}
    _write_tables(tables, folder / files.TABLES)
    _remove_outdated(folder, {files.FIGURES: list(figures), files.TABLES: list(tables)})
    context = {"results": results, "tables": tables, "figures": figures, **content.helpers}
    context |= {"modality": modality_words(results), "settings_in_use": settings_in_use(results)}
    for name, template in content.pages.items():
        write_text(folder / name, _templates().get_template(template).render(context))
    return folder / files.REPORT


def _content_of(results: Results, folder: files.RunFolder) -> Content:
    if isinstance(results, SurvivalResults):
        return survival.content(results, folder)
    if isinstance(results, OutcomesResults):
        return outcomes.content(results)
    if results.kind == "aggregation":
        return aggregation_study.content(results)
    if results.kind == "transfer":
        return transfer_study.content(results)
    if results.kind == "compare":
        return comparison.content(results, folder)
    if results.kind == "tune":
        return transfer.content(results, folder)
    return run.content(results, folder)


def _without_images(results: Results, folder: files.RunFolder) -> Results:
    """Returns the results without pictures, and redraws the reports of a grid's runs likewise."""
    if isinstance(results, SurvivalResults | OutcomesResults):  # whose reports have none
        return results
    if isinstance(results, Reproduced):  # whose parts' reports have some
        _redraw_without_images(folder, results.parts)
        return results
    if not isinstance(results, GridResults):
        return results.model_copy(update={"cases": []})
    _redraw_without_images(folder, (row["folder"] for row in results.rows))
    scenarios = [scenario.model_copy(update={"pictures": []}) for scenario in results.scenarios]
    return results.model_copy(update={"scenarios": scenarios})


def _redraw_without_images(folder: files.RunFolder, places: Iterable[str]) -> None:
    for path in map(Path, places):
        if ".." not in path.parts and (folder.path / path / files.METRICS).exists():
            write_report(files.RunFolder(folder.path / path), images=False)


def _as_markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", " ".join(text.split()))


def _remove_outdated(folder: files.RunFolder, drawn: dict[str, list[str]]) -> None:
    """Deletes what only an earlier drawing wrote, but nothing that the user put there."""
    for subfolder, suffixes in ((files.FIGURES, ("svg", "pdf")), (files.TABLES, ("csv", "tex"))):
        record = folder / subfolder / ".drawn"
        before = record.read_text("utf-8").split() if record.exists() else []
        for name, suffix in product(set(before) - set(drawn[subfolder]), suffixes):
            record.with_name(f"{Path(name).name}.{suffix}").unlink(missing_ok=True)
        write_bytes(record, "\n".join(drawn[subfolder]).encode(), durable=False)


def _write_tables(tables: dict[str, Table], folder: Path) -> None:
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv")
    texts = {name: latex.tabular(table) for name, table in tables.items()}
    for name, text in (texts | {"all-tables": latex.document(tables)}).items():
        write_bytes(folder / f"{name}.tex", text.encode(errors="replace"), durable=False)


def _write_figure(figure: Figure, folder: Path, name: str) -> str:
    """Writes the figure as SVG and PDF, and returns the SVG as a data URI."""
    for suffix, metadata in _UNDATED.items():
        buffer = io.BytesIO()
        figure.savefig(buffer, format=suffix, metadata=metadata)
        write_bytes(folder / f"{name}.{suffix}", buffer.getvalue(), durable=False)
        figure.set_layout_engine("none")  # laid out once is enough
    svg = base64.b64encode((folder / f"{name}.svg").read_bytes()).decode()
    return f"data:image/svg+xml;base64,{svg}"


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("oncofed.report"),
        autoescape=jinja2.select_autoescape(disabled_extensions=["md"], default=True),
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.tests["estimate"] = lambda cell: isinstance(cell, Estimate)
    environment.filters["shown"] = shown
    environment.filters["model_name"] = names.shown
    environment.filters["text"] = _as_markdown_text
    return environment

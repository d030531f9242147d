"""Draws figures, tables and pages from a run folder alone."""

from pathlib import Path
from typing import TYPE_CHECKING

from oncofed.base.errors import OncofedError
from oncofed.base.events import log

if TYPE_CHECKING:
    from oncofed.runs.folder import RunFolder


def draw_report(folder: "RunFolder", *, images: bool = True) -> Path:
    """Writes the folder's report, and returns its page."""
    from oncofed.report.page import write_report  # Matplotlib is slow to import

    return write_report(folder, images=images)


def redraw_report(folder: "RunFolder") -> None:
    """Draws the report again. One that was drawn without patients' images stays so."""
    from oncofed.runs.folder import REPORT

    if (page := folder / REPORT).is_file():
        try:
            draw_report(folder, images=b"data:image/jpeg" in page.read_bytes())
        except OncofedError as error:
            log.warning(f"The run's own report could not be brought up to date. {error}")

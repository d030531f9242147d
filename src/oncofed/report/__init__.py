"""Figures, tables and pages, drawn from a run folder alone."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oncofed.runs.folder import RunFolder


def draw_report(folder: "RunFolder", *, images: bool = True) -> Path:
    """Writes the folder's report, and returns its page."""
    from oncofed.report.page import write_report  # Matplotlib is slow to import

    return write_report(folder, images=images)

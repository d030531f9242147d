"""What one kind of report hands to the page."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from oncofed.report.table import Table
from oncofed.runs.folder import PICTURES, RunFolder


@dataclass(frozen=True)
class Content:
    """The tables, figures and templates of one report."""

    pages: dict[str, str]  # the template of each file
    tables: dict[str, Table]
    figures: dict[str, Figure]
    helpers: dict[str, Any]  # what its templates call


def picture_in(folder: RunFolder, stored_path: str) -> Path | None:
    """Returns a picture's file, or None if it has been deleted."""
    path = folder / PICTURES / Path(stored_path).name
    return path if path.is_file() else None

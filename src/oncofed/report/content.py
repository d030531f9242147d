"""What one kind of report hands to the page."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from oncofed.report.table import Table
from oncofed.runs.folder import PICTURES, RunFolder


@dataclass(frozen=True)
class Content:
    pages: dict[str, str]  # the template of each file
    tables: dict[str, Table]
    figures: dict[str, Figure]
    helpers: dict[str, Any]  # what its templates call


def picture_in(folder: RunFolder, place: str) -> Path | None:
    """A picture's file, unless it has been deleted."""
    path = folder / PICTURES / Path(place).name
    return path if path.is_file() else None

"""What one kind of report hands to the page."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from oncofed.experiments.run_folder import PICTURES, RunFolder
from oncofed.report.table import Table


@dataclass(frozen=True)
class Content:
    pages: dict[str, str]  # the template of each file
    tables: dict[str, Table]
    figures: dict[str, Figure]
    helpers: dict[str, Any]  # what its templates call


def picture_in(folder: RunFolder, described: dict[str, Any]) -> Path | None:
    """Its file, unless the report is to leave images out."""
    path = folder / PICTURES / Path(described["file"]).name
    return path if path.is_file() else None

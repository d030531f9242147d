"""What one kind of report hands to the page."""

from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure

from oncofed.report.table import Table


@dataclass(frozen=True)
class Content:
    pages: dict[str, str]  # the template of each file
    tables: dict[str, Table]
    figures: dict[str, Figure]
    helpers: dict[str, Any]  # what its templates call

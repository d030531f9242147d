"""Lists a table's columns with their commonest values, for a user to choose among."""

from collections import Counter
from pathlib import Path

from oncofed.data.settings import SourceSettings
from oncofed.data.tables.columns import columns_for
from oncofed.data.tables.sheet import read_sheet
from oncofed.data.tables.values import is_blank


def values_by_column(table: Path) -> dict[str, list[str]]:
    """Returns each column's values, the commonest first. The rows must name files or patients."""
    usual = SourceSettings()
    sheet = read_sheet(
        table, lambda cells: any(columns_for(cells, role, usual) for role in ("path", "patient"))
    )
    if sheet is None:
        return {}
    tallies = {
        heading: Counter(cells[column] for _, cells in sheet.rows)
        for column, heading in enumerate(sheet.header)
        if heading
    }
    return {
        heading: [value for value, _ in tally.most_common() if not is_blank(value)]
        for heading, tally in tallies.items()
    }

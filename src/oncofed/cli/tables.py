"""Draws a table in the terminal."""

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from oncofed.report.table import Table, shown

MOST_SITES = 12  # that each get a row


def show_table(table: Table, digits: int = 2) -> None:
    drawn = rich.table.Table(
        box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False
    )
    for heading, cell in zip(table.header, table.rows[0], strict=True):
        is_text = isinstance(cell, str)
        drawn.add_column(
            heading, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text
        )
    for row in table.rows:
        drawn.add_row(*(Text(shown(cell, digits)) for cell in row))
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 120
    console.print(drawn)

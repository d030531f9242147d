"""The table of scores that ends a run."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from oncofed.experiments.run_folder import REPORT
from oncofed.report import tables
from oncofed.report.words import what_was_kept

_SHOWN = ("auc", "sensitivity", "specificity")
_MOST_SITES = 12


def show_summary(metrics: dict[str, Any], folder: Path) -> None:
    synthetic = " (synthetic images)" if metrics["data"]["synthetic"] else ""
    print(f"\nTest scores, with 95% intervals{synthetic}")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    table.add_column("Site", overflow="fold")
    for heading in ("Cancer/all", *(tables.NAMES[name] for name in _SHOWN)):
        table.add_column(heading, justify="right", no_wrap=True)
    sites = metrics["sites"] if 1 < len(metrics["sites"]) <= _MOST_SITES else {}
    for site, scored in [*sites.items(), ("All", metrics)]:
        test = scored["test"]
        cells = [tables.estimate(scored, name).short for name in _SHOWN]
        style = "bold" if scored is metrics else None
        table.add_row(
            Text(site), f"{test['tp'] + test['fn']}/{test['images']}", *cells, style=style
        )
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 120
    console.print(table)
    if metrics["kind"] == "train":
        print(f"\n{what_was_kept(metrics)}")
    print(f"Report: {folder / REPORT}")

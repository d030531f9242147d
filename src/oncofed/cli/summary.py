"""The tables that end a command."""

from pathlib import Path

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from oncofed.errors import counted
from oncofed.experiments.run_folder import REPORT, RESULTS
from oncofed.progress import duration
from oncofed.report import grid_tables, grid_words, tables, transfer_tables
from oncofed.report.table import Table, shown
from oncofed.report.tables import Metrics
from oncofed.report.words import what_was_kept

_SHOWN = ("auc", "sensitivity", "specificity")
_MOST_SITES = 12


def show_summary(metrics: Metrics, folder: Path) -> None:
    if metrics["kind"] == "plan":
        _show_plan(metrics)
        return
    {"compare": _show_comparison, "tune": _show_tuning}.get(metrics["kind"], _show_scores)(metrics)
    if metrics.get("results"):
        print(f"Every run: {folder / RESULTS}")
    print(f"Report: {folder / REPORT}")


def show_table(table: Table) -> None:
    drawn = rich.table.Table(
        box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False
    )
    for heading, cell in zip(table.header, table.rows[0], strict=True):
        is_text = isinstance(cell, str)
        drawn.add_column(
            heading, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text
        )
    for row in table.rows:
        drawn.add_row(*(Text(shown(cell, 2)) for cell in row))
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 120
    console.print(drawn)


def _show_scores(metrics: Metrics) -> None:
    synthetic = " (synthetic images)" if metrics["data"]["synthetic"] else ""
    print(f"\nTest scores, with 95% intervals{synthetic}")
    sites = metrics["sites"] if 1 < len(metrics["sites"]) <= _MOST_SITES else {}
    rows = [
        [site, f"{scored['test']['tp'] + scored['test']['fn']}/{scored['test']['images']}"]
        + [tables.estimate(scored, name) for name in _SHOWN]
        for site, scored in [*sites.items(), ("All", metrics)]
    ]
    show_table(Table(["Site", "Cancer/all", *(tables.NAMES[name] for name in _SHOWN)], rows))
    if metrics["kind"] != "evaluate":
        print(f"\n{what_was_kept(metrics)}")


def _show_comparison(metrics: Metrics) -> None:
    print(f"\n{grid_words.headline(metrics)}")
    show_table(grid_tables.verdicts(metrics))
    print("", *grid_words.cautions(metrics), sep="\n")


def _show_tuning(metrics: Metrics) -> None:
    print()
    show_table(transfer_tables.optima(metrics))
    print("", *transfer_tables.findings(metrics), sep="\n")


def _show_plan(plan: Metrics) -> None:
    runs = plan["runs"]
    axes = list(dict.fromkeys(k for run in runs for k in run if k not in ("state", "seconds")))
    rows = [
        [
            *(str(run.get(name, "")) for name in axes),
            run["state"],
            duration(run["seconds"]) if run["seconds"] else "",
        ]
        for run in runs
    ]
    show_table(Table([*axes, "state", "time"], rows))
    to_run = sum(run["state"] == "to run" for run in runs)
    print(
        f"\n{to_run} of {counted(len(runs), 'run')} to do, in about {duration(plan['seconds'])} "
        "on this machine, or less where they stop early. Nothing was trained."
    )

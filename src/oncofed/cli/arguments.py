"""The arguments that several commands share, and how their results are shown."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from oncofed.base.wording import printable

SWITCH = ""  # as a metavar, in the place of the "<bool>" that typer would show
DATA = typer.Argument(
    metavar="DATA",
    help="Folders of class folders, label tables, or public data sets as downloaded.",
    show_default=False,
)
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or a model file.")]
Out = Annotated[Path, typer.Option(metavar="RUN", help="The run folder to write.")]
Json = Annotated[
    bool, typer.Option("--json", metavar=SWITCH, help="Print the result as JSON, for programs.")
]
Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A study file, or a preset's name; flags override it."),
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", metavar=SWITCH, help="Show the runs and their time, and stop.")
]
# What --help shows of a run's settings, and of those for reading labelled DATA.
OF_A_RUN = "classes positive model method rounds secure_aggregation epsilon"
OF_READING = "positive negative exclude clinical label_column patient_column skip_unreadable"
log = logging.getLogger(__name__)


def say(text: str) -> None:
    """Prints text that may hold a user's names."""
    print(printable(text))


def run_and_show(work: Callable[[], dict[str, Any]], folder: Path, as_json: bool) -> None:
    try:
        metrics = work()
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command goes on from the last finished round.", err=True)
        raise
    show(metrics, folder, as_json)


def show(metrics: dict[str, Any], folder: Path, as_json: bool) -> None:
    from oncofed.cli.summary import show_summary

    if as_json:
        print(json.dumps(metrics, indent=2))
    else:
        show_summary(metrics, folder)
    for alarm in metrics.get("alarms", []):  # last, where they cannot scroll away
        log.warning(alarm)

"""Prints a command's result."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from oncofed.base.events import log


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

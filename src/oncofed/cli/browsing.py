"""The commands that show what a folder holds: `runs`, `ui`, and `inspect` on a model."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from oncofed.base.files import absolute
from oncofed.base.progress import say
from oncofed.cli.arguments import Json

Folder = Annotated[
    Path, typer.Argument(metavar="[FOLDER]", help="Default: the current one.", show_default=False)
]


def ui(
    folder: Folder = Path(),
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="Default: 8765, or else any free one."),
    ] = None,
) -> None:
    """Work in a browser, on the data, runs, federations and sites that a folder holds."""
    from oncofed.console.server import serve

    serve(absolute(folder), port)


def runs(folder: Folder = Path(), as_json: Json = False) -> None:
    """List the runs in a folder, the newest first, each with its headline score."""
    from oncofed.cli.tables import show_table
    from oncofed.report.overview import overviews_of
    from oncofed.report.table import Table
    from oncofed.runs.catalogue import MOST_DEPTH, catalogue_of

    overviews = overviews_of(catalogue_of(absolute(folder)).runs)
    if as_json:
        print(json.dumps([overview.model_dump(mode="json") for overview in overviews], indent=2))
        return
    if not overviews:
        say(f"No run lies in {absolute(folder)}, or up to {MOST_DEPTH} folders below it.")
        return
    rows = [
        [
            str(folder / os.path.relpath(run.folder, absolute(folder))),
            f"{run.changed.astimezone():%Y-%m-%d %H:%M}",
            run.kind_in_words if run.state == "finished" else f"{run.kind_in_words}, {run.state}",
            run.data_in_words,
            (run.score_in_words or run.answer) + ", with an alarm" * bool(run.score and run.alarms),
        ]
        for run in overviews
    ]
    show_table(Table(["Run", "Changed", "Kind", "Data", "Result"], rows))


def show_models(path: Path, as_json: bool) -> None:
    from oncofed.report.about_model import about_models

    models = about_models(absolute(path))
    if as_json:
        print(json.dumps({"models": [model.model_dump(mode="json") for model in models]}, indent=2))
        return
    for model in models:
        say("\n  ".join([model.file, *(f"{title}: {text}" for title, text in model.facts.items())]))

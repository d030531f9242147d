"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
# --help shows these of a run's settings, and these of the settings for reading labelled DATA.
COMMON_RUN_FLAGS = "classes positive model method rounds secure_aggregation epsilon"
COMMON_READING_FLAGS = (
    "positive negative exclude clinical label_column patient_column skip_unreadable"
)

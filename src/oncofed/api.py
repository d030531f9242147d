"""The Python API. Each function imports its machinery when called, to keep start-up quick."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oncofed.data.listing import absolute
from oncofed.experiments.run_folder import RunFolder
from oncofed.files import PathLike
from oncofed.search.combine import combine as combine
from oncofed.study import Evaluation, checked
from oncofed.study import Study as Study
from oncofed.study_file import Config, given_in, load_study

if TYPE_CHECKING:
    from oncofed.experiments.model import Model


def train(
    data: PathLike | Iterable[PathLike] | None = None,
    *,
    out: PathLike,
    config: Config = None,
    **settings: Any,
) -> dict[str, Any]:
    """Trains one federation into the folder `out`, and returns what its metrics.json holds.

    Each item of `data` is a site. `settings` override `config`, a `Study` or a study file.
    Calling it again resumes an unfinished run.
    """
    from oncofed.experiments.train import train as run

    study = load_study(config, {"data": data or None, **settings})
    return run(study, RunFolder(absolute(out)), draw_report)


def compare(
    data: PathLike | Iterable[PathLike] | None = None,
    *,
    out: PathLike,
    config: Config = None,
    dry_run: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Trains every method in every scenario with every seed, and compares them.

    Returns what metrics.json holds in the folder `out`; a dry run returns the plan, and trains
    nothing. Calling it again runs only what is new.
    """
    from oncofed.experiments.compare import compare as run

    given = given_in(config).with_flags({"data": data or None, **settings})
    return run(given, RunFolder(absolute(out)), draw_report, dry_run=dry_run)


def tune(
    data: PathLike | Iterable[PathLike] | None = None,
    *,
    out: PathLike,
    config: Config = None,
    dry_run: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Searches on each item of `data`, combines the optima, and trains a federation on each scheme.

    Returns as `compare` does. Calling it again resumes, and more `trials` add only the new ones.
    """
    from oncofed.experiments.tune import tune as run

    given = given_in(config).with_flags({"data": data or None, **settings})
    return run(given, RunFolder(absolute(out)), draw_report, dry_run=dry_run)


def evaluate(
    run: PathLike,
    data: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Scores the model of `run`, a run folder or a model file, on other labelled images.

    Writes a report into `out`, by default under the run's evaluations/, and returns the metrics.
    """
    from oncofed.experiments.evaluate import evaluate as score
    from oncofed.experiments.model import LoadedModel

    paths = [data] if isinstance(data, str | os.PathLike) else data
    loaded = LoadedModel(absolute(run), checked(Evaluation, settings))
    return score(loaded, list(map(absolute, paths)), absolute(out) if out else None, draw_report)


def load_model(run: PathLike, **settings: Any) -> "Model":
    """The model of a run folder or a model file. It takes the settings of `oncofed predict`."""
    from oncofed.experiments.model import LoadedModel, Model

    return Model(LoadedModel(absolute(run), checked(Evaluation, settings)))


def draw_report(folder: RunFolder, *, images: bool = True) -> Path:
    from oncofed.report.page import write_report

    return write_report(folder, images=images)

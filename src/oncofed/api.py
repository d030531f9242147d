"""The Python API. Each function imports its machinery when called, to keep start-up quick."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from oncofed.base.errors import OncofedError
from oncofed.base.files import PathLike, absolute
from oncofed.experiments.tune.combine import combine as combine
from oncofed.report import draw_report, redraw_report
from oncofed.report.returned import Returned
from oncofed.runs.folder import STUDY, RunFolder
from oncofed.study.checking import checked
from oncofed.study.choice import with_choice, with_encoder_of_slides, with_rounds_asked_for
from oncofed.study.given import Config, GivenSettings, given_settings
from oncofed.study.grids import WorkerSettings
from oncofed.study.keywords import as_keywords
from oncofed.study.makers import with_former_defaults
from oncofed.study.schema import EMBED_SETTINGS
from oncofed.study.schema import Study as Study
from oncofed.study.settings import AdaptSettings, EvaluateSettings, InferenceSettings
from oncofed.tracking import tracked

if TYPE_CHECKING:
    from oncofed.inference.model import Model


class DataFrame(Protocol):
    """A table of pandas or Polars, with the columns of a label table."""

    @property
    def columns(self) -> Any: ...


Data = PathLike | DataFrame | Iterable[PathLike | DataFrame]


@as_keywords()
def train(
    data: Data | None = None,
    *,
    out: PathLike,
    config: Config = None,
    **settings: Any,
) -> Returned:
    """Trains one federation into the folder `out`, and returns what its metrics.json holds.

    Each item of `data`, a path or a DataFrame, is a site. `settings` override `config`, a `Study`
    or a study file. `method` may be a class of your own. Calling it again resumes an unfinished
    run, for which `out` alone will do.
    """
    from oncofed.experiments.grid import split_settings
    from oncofed.experiments.train import train_study as run

    is_empty = data is None or (isinstance(data, list | tuple) and not data)
    if is_empty and not config and (stored := absolute(out) / STUDY).is_file():
        config = stored
    with _given_for(out, config, data, settings) as (everything, folder):
        workers, given = split_settings(everything, WorkerSettings)
        begun = folder.first_definition()
        study = with_choice(with_rounds_asked_for(given, begun, folder / STUDY), begun).study()
        return Returned.of(tracked(lambda: run(study, folder, draw_report, workers), given, folder))


@as_keywords()
def compare(
    data: Data | None = None,
    *,
    out: PathLike,
    config: Config = None,
    dry_run: bool = False,
    **settings: Any,
) -> Returned:
    """Trains every method in every scenario with every seed, and compares them.

    Returns what metrics.json holds in the folder `out`; a dry run returns the plan, and trains
    nothing. Calling it again runs only what is new.
    """
    from oncofed.experiments.compare.command import compare as run

    with _given_for(out, config, data, settings, dry_run=dry_run) as (given, folder):
        return Returned.of(
            tracked(lambda: run(given, folder, draw_report, dry_run=dry_run), given, folder)
        )


@as_keywords()
def tune(
    data: Data | None = None,
    *,
    out: PathLike,
    config: Config = None,
    dry_run: bool = False,
    **settings: Any,
) -> Returned:
    """Searches on each item of `data`, combines the optima, and trains a federation on each scheme.

    Returns as `compare` does. Calling it again resumes, and more `trials` add only the new ones.
    """
    from oncofed.experiments.tune.command import tune as run

    with _given_for(out, config, data, settings, dry_run=dry_run) as (given, folder):
        return Returned.of(
            tracked(lambda: run(given, folder, draw_report, dry_run=dry_run), given, folder)
        )


@as_keywords()
def reproduce(
    study: str,
    data: PathLike | Iterable[PathLike],
    *,
    out: PathLike,
    dry_run: bool = False,
    **settings: Any,
) -> Returned:
    """Runs the published `study`, "aggregation" or "transfer", on a copy of its public data.

    It takes the settings of `oncofed reproduce`, and returns as `compare` does.
    """
    from oncofed.experiments.reproduce.command import reproduce as run

    paths = list(map(absolute, [data] if isinstance(data, str | os.PathLike) else data))
    folder = RunFolder(absolute(out))
    return Returned.of(run(study, paths, settings, folder, draw_report, dry_run=dry_run))


@contextmanager
def _given_for(
    out: PathLike,
    config: Config,
    data: Data | None,
    settings: dict[str, Any],
    *,
    dry_run: bool = False,
) -> Iterator[tuple[GivenSettings, RunFolder]]:
    from oncofed.runs.given_tables import as_paths

    folder = RunFolder(absolute(out))
    given = given_settings(config, settings)
    with as_paths(data, folder.path, given.values, dry_run=dry_run) as paths:
        given = given.overridden({"data": paths or None})
        yield with_former_defaults(given, folder.first_definition()), folder


@as_keywords()
def embed(slides: PathLike | Iterable[PathLike], out: PathLike, **settings: Any) -> dict[str, Any]:
    """Writes a file of tiles' features for each slide into `out`, and returns where they are.

    It takes the settings of `oncofed embed`. Calling it again makes only what is missing.
    """
    from oncofed.experiments.embed import embed as run
    from oncofed.experiments.embed import settings_in
    from oncofed.experiments.grid import split_settings

    workers, given = split_settings(given_settings(None, settings), WorkerSettings)
    begun = settings_in(absolute(out))
    study = with_encoder_of_slides(with_former_defaults(given, begun), begun).study(data=slides)
    if others := sorted(given.values.keys() - EMBED_SETTINGS):
        raise OncofedError(f"{others[0]} is no setting of embed. Leave it out.")
    return run(study, absolute(out), workers).stored()


@as_keywords()
def evaluate(
    run: PathLike,
    data: Data,
    out: PathLike | None = None,
    **settings: Any,
) -> Returned:
    """Scores the model of `run`, a run folder or a model file, on other labelled images.

    Writes a report into `out`, by default under the run's evaluations/, and returns the metrics.
    """
    from oncofed.inference.evaluate import evaluate as score
    from oncofed.inference.loaded import LoadedModel
    from oncofed.inference.outcomes import evaluate_outcomes
    from oncofed.runs.given_tables import as_paths

    chosen, folder = checked(EvaluateSettings, settings), absolute(out) if out else None
    if RunFolder(absolute(run)).has_several_outcomes:
        with as_paths(data, folder or absolute(run), settings) as paths:
            return Returned.of(evaluate_outcomes(absolute(run), paths, chosen, folder, draw_report))
    loaded = LoadedModel(absolute(run), chosen)
    with as_paths(data, folder or loaded.path.parent, settings) as paths:
        return Returned.of(score(loaded, paths, chosen, folder, draw_report, redraw_report))


@as_keywords()
def adapt(run: PathLike, data: Data, out: PathLike, **settings: Any) -> dict[str, Any]:
    """Fits the head and the threshold of `run`'s model to a few labelled images of a new site.

    Writes model.safetensors into `out`, and returns where that is and what it rests on.
    """
    from oncofed.inference.adapt import adapt as fit
    from oncofed.inference.loaded import LoadedModel
    from oncofed.runs.given_tables import as_paths

    chosen = checked(AdaptSettings, settings)
    loaded = LoadedModel(absolute(run), chosen)
    with as_paths(data, absolute(out), settings) as paths:
        return fit(loaded, paths, chosen, RunFolder(absolute(out))).stored()


@as_keywords()
def compare_runs(first: PathLike, second: PathLike) -> Returned:
    """Compares two finished runs or evaluations, on the test images that they share.

    A difference is the first one's score less the second's.
    """
    from oncofed.experiments.pairing import compare_runs as run

    return Returned.of(run(RunFolder(absolute(first)), RunFolder(absolute(second))))


@as_keywords()
def load_model(run: PathLike, **settings: Any) -> "Model":
    """The model of a run folder or a model file. It takes the settings of `oncofed predict`."""
    from oncofed.inference.loaded import LoadedModel
    from oncofed.inference.model import Model

    return Model(LoadedModel(absolute(run), checked(InferenceSettings, settings)))

"""A grid of ordinary runs: which are done, how long the rest will take, and running them."""

import json
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from oncofed.algorithms.registry import find_method
from oncofed.base import formats
from oncofed.base.errors import DivergedError, OncofedError, RunFailedError
from oncofed.base.events import log
from oncofed.base.files import write_text
from oncofed.base.progress import announce, bar
from oncofed.base.wording import counted
from oncofed.data.settings import PartitionSettings, Preparation, SourceSettings
from oncofed.data.survey import Survey
from oncofed.experiments.train import train_study
from oncofed.experiments.workers import Job, Workers
from oncofed.models.hub.known import known_encoder
from oncofed.models.settings import ModelSettings
from oncofed.runs import folder as files
from oncofed.runs.definition import definition_of
from oncofed.runs.partition import Partition, partition, read_data, ready_for
from oncofed.runs.simulation.train import with_columns_checked
from oncofed.study.analyses import analyses_in
from oncofed.study.checking import checked
from oncofed.study.file import as_toml
from oncofed.study.given import GivenSettings
from oncofed.study.grids import GridSettings, WorkerSettings
from oncofed.study.outcomes import with_columns_sorted_out
from oncofed.study.schema import SCENARIO_SETTINGS, Study

MOST_RUNS = 10_000
FAILURE = "failure.json"
_Schema = TypeVar("_Schema", bound=WorkerSettings)


@dataclass(frozen=True)
class GridCell:
    """One run. Arms are compared within a condition, whose runs share each seed's partition."""

    condition: dict[str, str]
    arm: dict[str, str]
    study: Study
    place: str  # within the grid's folder

    @property
    def title(self) -> str:
        return self.place.removeprefix(f"{files.RUNS}/")


def scenario_name_of(study: Study) -> str:
    """Names how the study partitions its data into sites, for the scenario column."""
    return study.scenario or ("dealt" if study.sites else "as-given")


def split_settings(
    requested: GivenSettings, schema: type[_Schema]
) -> tuple[_Schema, GivenSettings]:
    """Returns the grid's own settings, and those of its runs."""
    if issubclass(schema, GridSettings) and requested.values.get("time_column"):
        raise OncofedError(
            "This command compares ways to train in rounds, and a model of survival has none. Give "
            "--time-column to `oncofed train`."
        )
    if issubclass(schema, GridSettings) and with_columns_sorted_out(requested.values).get(
        "label_columns"
    ):
        raise OncofedError("This command takes one outcome. Give one --label-column.")
    values = {key: value for key, value in requested.values.items() if key in schema.model_fields}
    settings = checked(schema, values, requested.files)
    if settings.scheduler and settings.jobs > 1:
        raise OncofedError("--jobs and --scheduler both say where runs go. Give only one.")
    return settings, requested.without(values)


def write_study(
    folder: files.RunFolder,
    command: str,
    settings: GridSettings,
    shared: GivenSettings,
    study: Study,
) -> None:
    """Writes what the user chose. What recipes and scenarios fill in is in each run's own file."""
    chosen = study.model_dump(mode="json", include=set(shared.values), exclude_none=True)
    varied = SCENARIO_SETTINGS | {"seed", "recipe", *getattr(settings, "sweep", ())}
    varied |= shared.values.keys() - Study.model_fields.keys()  # the options of users' methods
    plain = {key: value for key, value in shared.values.items() if key in varied}
    if "method" in shared.values:
        plain["method"] = str(find_method(shared.values["method"]))
    values = chosen | plain | settings.model_dump(mode="json", exclude_none=True)
    heading = f"The settings of this grid. `oncofed {command} --config` repeats it."
    write_text(folder / files.STUDY, as_toml(values, heading))


class Partitions:
    """Reads the data once for a whole grid, and partitions it once for all arms of a condition."""

    def __init__(self) -> None:
        self._surveys: dict[str, Survey] = {}
        self._last: tuple[str, Partition] | None = None

    def survey(self, study: Study) -> Survey:
        key = study.model_dump_json(
            include={*SourceSettings.model_fields, *Preparation.model_fields}
        )
        if key not in self._surveys:
            self._surveys[key] = read_data(study)
        dataset = self._surveys[key]
        # Features follow the model, and so do the warnings on a known encoder's settings.
        if dataset.holds_bags or study.bag or known_encoder(study.model):
            seed = study.seed if study.weights == "none" else None
            key += f"{seed}{study.model_dump_json(include=set(ModelSettings.model_fields))}"
            if key not in self._surveys:
                self._surveys[key] = ready_for(study, dataset)
        return self._surveys[key]

    def of(self, study: Study) -> Partition:
        dataset = self.survey(study)
        deciding = {*PartitionSettings.model_fields, "seed", "covariate"}
        key = f"{id(dataset)}{study.model_dump_json(include=deciding)}"
        if self._last is None or self._last[0] != key:
            self._last = key, partition(study, dataset)
        return replace(self._last[1], study=study)


@dataclass(frozen=True)
class Grid:
    """The folder, settings and data that the runs of a comparison or a tuning share."""

    folder: files.RunFolder
    settings: GridSettings
    partitions: Partitions

    def home(self, cell: GridCell) -> files.RunFolder:
        return files.RunFolder(self.folder / cell.place)

    def states(self, cells: Sequence[GridCell]) -> list[str]:
        """Says whether each is finished, failed or to run. Refuses changed settings or data."""
        for cell in cells:
            self.home(cell).check(cell.study)
        with_columns_checked(self.partitions.of(cells[0].study))
        states = []
        for cell in cells:
            home, partitioned = self.home(cell), self.partitions.of(cell.study)
            home.check(cell.study, partitioned.fingerprint())
            results = home.finished(cell.study)
            is_analysed = results and analyses_in(cell.study).items() <= results.settings.items()
            is_finished = is_analysed and home.has_its_report(cell.study)
            states.append(
                "finished" if is_finished else "failed" if self.failure(cell) else "to run"
            )
        return states

    def failure(self, cell: GridCell) -> str | None:
        """Returns why the run diverged before, if it would again."""
        path = self.home(cell) / FAILURE
        record = formats.FAILURE.read(path) if path.exists() else {}
        return record["cause"] if record.get("under") == _diverged_under(cell.study) else None

    def seconds(self, cells: Iterable[GridCell]) -> list[float]:
        """Estimates how long each would take, run by itself on this machine."""
        from oncofed.runs.simulation.time_estimate import TimeEstimator

        estimator = TimeEstimator()
        return [estimator.seconds(self.partitions.of(c.study), self.home(c)) for c in cells]

    def run(
        self, cells: Sequence[GridCell], workers: Workers, report: files.Report
    ) -> dict[str, str]:
        """Runs the cells, and returns why each failed one failed, by its place."""
        for cell in cells:
            work = partial(_run, self.home(cell), report, self.settings.keep_checkpoints)
            workers.add(Job(work, cell.study, self.folder.path, cell))
        failures = {}
        with bar("Runs", len(cells)) as advance:
            for number, (job, failure) in enumerate(workers.results(), start=1):
                advance(1)
                if failure:
                    failures[job.tag.place] = failure
                    log.warning(f"{job.tag.title} failed; the rest go on. {failure}")
                else:
                    announce(f"Finished {number} of {counted(len(cells), 'run')}: {job.tag.title}")
        return failures


def _diverged_under(study: Study) -> list[Any]:
    """Returns the settings that a run diverged under. With any others it is tried again."""
    return json.loads(json.dumps([definition_of(study), study.rounds, study.on_bad_update]))


def _run(home: files.RunFolder, report: files.Report, keep_checkpoint: bool, study: Study) -> None:
    try:
        train_study(study, home, report)
    except DivergedError as error:
        record = {"cause": str(error), "under": _diverged_under(study)}
        formats.FAILURE.write(home / FAILURE, record)
        raise RunFailedError(str(error)) from None
    (home / FAILURE).unlink(missing_ok=True)
    if not keep_checkpoint:
        for run in (home.path, *(home / files.FOLDS).glob("*")):
            shutil.rmtree(run / files.CHECKPOINT, ignore_errors=True)

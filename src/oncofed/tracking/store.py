"""Writes to MLflow's store. After any failure there, it warns once and writes no more."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING

from oncofed.base.events import log
from oncofed.base.progress import announce
from oncofed.federation.coordinator.history import RoundRecord
from oncofed.runs import folder as files
from oncofed.runs.results import OfOneStudy, read_run_results
from oncofed.runs.results.grid import GridResults
from oncofed.runs.results.model import RunResults
from oncofed.runs.results.survival import SurvivalResults
from oncofed.tracking import disclosure

if TYPE_CHECKING:
    from mlflow import MlflowClient

_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # Its own defaults would hold a round up for minutes, on a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
_DIGEST = "oncofed.results"  # a tag, by which the same results are logged only once


class Tracker:
    """One MLflow run for one command. It begins with the first thing that there is to log."""

    def __init__(self, folder: files.RunFolder) -> None:
        self._folder, self._has_failed = folder, False
        self._run: str | None = None
        self._rounds_logged = 0

    def log_rounds(self, history: Sequence[RoundRecord]) -> None:
        if self._has_failed:
            return
        with self._tolerating_failure():
            self._run = self._run or self._begin(self._folder.path.name)
            self._log_rounds(self._run, history[self._rounds_logged :])
            self._rounds_logged = len(history)

    def log_results(self, results: OfOneStudy) -> None:
        if self._has_failed:
            return
        with self._tolerating_failure():
            logged = results.model_dump(
                include={"settings", "history", "test", "rows", "trials", "significance"}
            )
            digest = sha256(json.dumps(logged, sort_keys=True).encode()).hexdigest()
            query = f"tags.`{_DIGEST}` = '{digest}'"
            if not self._run and self._client.search_runs([self._experiment], query):
                announce("MLflow already has these results.")
                return
            run = self._run = self._run or self._begin(self._folder.path.name)
            self._log(run, results, self._rounds_logged)
            for row in results.rows if isinstance(results, GridResults) else ():
                if not row["problem"]:
                    child = self._begin(row["folder"].removeprefix(f"{files.RUNS}/"), parent=run)
                    self._log(child, read_run_results(self._folder / row["folder"] / files.METRICS))
                    self._client.set_terminated(child)
            for column, one in results.outcomes.items() if results.kind == "outcomes" else ():
                self._log(child := self._begin(column, parent=run), one)
                self._client.set_terminated(child)
            with disclosure.anonymous_report(results, self._folder) as page:
                self._client.log_artifact(run, str(page))
            self._client.set_tag(run, _DIGEST, digest)
            self._client.set_terminated(run)
            announce(f"Logged to MLflow as run {run}.")

    def abandon(self, status: str) -> None:
        if self._run and not self._has_failed:
            with self._tolerating_failure():
                self._client.set_terminated(self._run, status)

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # of any kind: stores and their drivers each have their own
            self._has_failed = True
            cause = " ".join(str(error).split())
            log.warning(
                "MLflow failed, and the work goes on without it. Once MLFLOW_TRACKING_URI works, "
                f"the same command logs everything, without training again. It said: {cause:.300}"
            )

    @cached_property
    def _client(self) -> "MlflowClient":
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient  # unlike mlflow.start_run, it logs no user, path or commit

        return MlflowClient(os.environ["MLFLOW_TRACKING_URI"])

    @cached_property
    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "oncofed"
        experiment = self._client.get_experiment_by_name(name)
        return experiment.experiment_id if experiment else self._client.create_experiment(name)

    def _begin(self, name: str, parent: str | None = None) -> str:
        tags = {"mlflow.parentRunId": parent} if parent else {}
        return self._client.create_run(self._experiment, run_name=name, tags=tags).info.run_id

    def _log(self, run: str, results: OfOneStudy, rounds_logged: int = 0) -> None:
        from mlflow.entities import Param

        settings = disclosure.settings_of(results).items()
        params = [(name, value) for name, value in settings if value not in (None, [], {})]
        self._client.log_batch(run, params=[Param(name, str(value)) for name, value in params])
        if isinstance(results, RunResults):
            self._log_rounds(run, results.history[rounds_logged:])
            self._log_numbers(run, disclosure.scores_of(results), results.selected_round)
        elif isinstance(results, SurvivalResults):
            self._log_numbers(run, disclosure.scores_of_survival(results), 0)

    def _log_rounds(self, run: str, records: Sequence[RoundRecord]) -> None:
        for record in records:
            self._log_numbers(run, disclosure.numbers_of_round(record), record.round)

    def _log_numbers(self, run: str, numbers: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        self._client.log_batch(run, [Metric(name, v, now, step) for name, v in numbers.items()])

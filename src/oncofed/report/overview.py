"""A run in one row: what it is, how far it has come, and its headline."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.formats import Record
from oncofed.data.sources.listing import RUN_MARK
from oncofed.metrics.records import Measured
from oncofed.report.compare import words as of_comparison
from oncofed.report.outcomes import words as of_outcomes
from oncofed.report.reproduce import aggregation as aggregation_study
from oncofed.report.reproduce import transfer as transfer_study
from oncofed.report.run import words as of_run
from oncofed.report.scores import measured
from oncofed.report.survival import words as of_survival
from oncofed.report.tune import tables as of_tuning
from oncofed.runs.folder import METRICS, MODEL, STUDY, RunFolder
from oncofed.runs.results import Results, read_results
from oncofed.runs.results.outcomes import OutcomesResults
from oncofed.runs.results.survival import SurvivalResults
from oncofed.study.file import read_study_file
from oncofed.targets import target_for

_KINDS = {
    "train": "simulation",
    "federation": "real study",
    "evaluate": "evaluation",
    "evaluate outcomes": "evaluation",
    "adapt": "adapted model",
    "compare": "comparison",
    "tune": "tuning",
    "aggregation": "published study",
    "transfer": "published study",
}


class RunOverview(Record):
    """What `oncofed runs --json` prints for each run."""

    folder: str
    kind: str = Field(description="As in metrics.json.")
    state: Literal["finished", "running", "unfinished", "damaged"]
    changed: datetime
    data: list[str] = Field([])
    task: str = ""
    answer: str = Field("", description="The first sentence of its report.")
    verdict: str = ""
    score_name: str = ""
    score: Measured | None = None
    alarms: list[str] = Field([])
    synthetic: bool = False

    @property
    def kind_in_words(self) -> str:
        return _KINDS.get(self.kind, self.kind)

    @property
    def data_in_words(self) -> str:
        """Names each DATA by its folder, since many tables are called labels.csv."""
        paths = map(Path, self.data)
        return ", ".join(dict.fromkeys((p.parent if p.suffix else p).name for p in paths))

    @property
    def score_in_words(self) -> str:
        return f"{self.score_name} {measured(self.score).text(2)}" if self.score else ""


def last_change(run: Path) -> float:
    for name in (METRICS, RUN_MARK):
        with suppress(OSError):
            return (run / name).stat().st_mtime
    return 0


def overviews_of(runs: list[Path]) -> list[RunOverview]:
    """Returns the runs' overviews, the newest first."""
    return sorted(map(overview_of, runs), key=lambda overview: overview.changed, reverse=True)


def overview_of(run: Path) -> RunOverview:
    """Describes a run. One that cannot be read says why, as its alarm."""
    fields = _as_stored(run, changed := last_change(run))
    if fields["state"] != "damaged" and RunFolder(run).is_in_use:
        fields = fields | {"state": "running"}
    return RunOverview(folder=str(run), changed=datetime.fromtimestamp(changed, UTC), **fields)


@lru_cache(5_000)
def _as_stored(run: Path, _changed: float) -> dict[str, Any]:
    kind = "unknown"
    try:
        kind = str(formats.RUN_MARK.read(run / RUN_MARK).get("kind"))
        if (run / METRICS).exists():
            results = read_results(run / METRICS)
            data = [source.path for source in results.data.sources]
            known = {"kind": kind, "data": data, "synthetic": results.data.synthetic}
            return known | {"state": "finished"} | headline_of(results)
        study = read_study_file(run / STUDY) if (run / STUDY).exists() else {}
    except OncofedError as error:
        return {"kind": kind, "state": "damaged", "alarms": [str(error)]}
    state = "finished" if kind == "adapt" and (run / MODEL).exists() else "unfinished"
    return {"kind": kind, "state": state, "data": list(map(str, study.get("data", ())))}


def headline_of(results: Results) -> dict[str, Any]:
    task = target_for(results.data.classes, results.data.outcome).question
    if isinstance(results, SurvivalResults):
        score = of_survival.estimate(results)
        return {
            "task": task,
            "answer": of_survival.answer(results),
            "verdict": of_survival.verdict(results),
            "score_name": "C-index",
            "score": Measured(value=score.value, interval=score.interval),
            "alarms": results.alarms,
        }
    if isinstance(results, OutcomesResults):
        task = ", ".join(results.outcomes)
        return {"task": task, "answer": of_outcomes.answer(results), "alarms": results.alarms}
    if results.kind == "aggregation":
        return {"answer": aggregation_study.findings(results).headline}
    if results.kind == "transfer":
        return {"answer": transfer_study.findings(results).headline}
    if results.kind == "compare":
        return {"task": task, "answer": of_comparison.headline(results)}
    if results.kind == "tune":
        return {"task": task, "answer": of_tuning.answer(results)}
    return {
        "task": task,
        "answer": of_run.answer(results),
        "verdict": of_run.verdict(results),
        "score_name": "AUC within sites" if results.leads_within_sites else "AUC",
        "score": results.headline,
        "alarms": results.alarms,
    }

"""Chooses all that a tracker is sent: no warning or note, which can name files and patients."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oncofed.base.wording import counted
from oncofed.data.account import DataAccount
from oncofed.federation.coordinator.history import RoundRecord
from oncofed.metrics.records import Scored
from oncofed.report import draw_report
from oncofed.report.sharing import pathless
from oncofed.runs import folder as files
from oncofed.runs.results import OfOneStudy, write_results
from oncofed.runs.results.grid import GridResults
from oncofed.runs.results.model import RunResults
from oncofed.runs.results.outcomes import OutcomesResults
from oncofed.runs.results.survival import SurvivalResults, SurvivalScored

_WITHHELD = ("data", "boxes", "clinical", "patient_pattern", "custom_scenarios", "scheduler")


def settings_of(results: OfOneStudy) -> dict[str, Any]:
    return {k: None if k in _WITHHELD else pathless(v) for k, v in results.settings.items()}


def numbers_of_round(record: RoundRecord) -> dict[str, float]:
    training = record.model_dump(include={"train_loss", "seconds", "bytes_sent"})
    validation = _numbers("validation/", record.validation.model_dump())
    return _numbers("", training | {"sites": len(record.sites)}) | validation


def scores_of(results: RunResults) -> dict[str, float]:
    numbers = _scores_and_intervals("test/", results)
    for name, scored in (("patients", results.patients), ("units", results.units)):
        numbers |= _scores_and_intervals(f"{name}/", scored) if scored else {}
    if results.baselines and results.baselines.pooled:
        numbers |= _scores_and_intervals("pooled/", results.baselines.pooled)
    checks = results.model_dump(include={"selected_round", "site_only_auc", "within_site_auc"})
    if results.privacy:
        checks |= {"epsilon_spent": results.privacy.epsilon}
    return numbers | _numbers("", checks | {"alarms": len(results.alarms)})


def scores_of_survival(results: SurvivalResults) -> dict[str, float]:
    further = {"hazard_ratio": results.hazard_ratio.value, "alarms": len(results.alarms)}
    further |= {"epsilon_spent": results.privacy.epsilon if results.privacy else None}
    return _scores_and_intervals("test/", results) | _numbers("", further)


def _scores_and_intervals(prefix: str, scored: Scored | SurvivalScored) -> dict[str, float]:
    values = scored.test.stored()
    for name, interval in scored.intervals.stored().items():
        values |= dict(zip((f"{name}_low", f"{name}_high"), interval or (), strict=False))
    return _numbers(prefix, values)


def _numbers(prefix: str, values: Mapping[str, Any]) -> dict[str, float]:
    return {prefix + name: float(v) for name, v in values.items() if isinstance(v, int | float)}


@contextmanager
def anonymous_report(results: OfOneStudy, folder: files.RunFolder) -> Iterator[Path]:
    """Yields the folder's report, drawn again from only what may be disclosed."""
    with tempfile.TemporaryDirectory() as temporary:
        copy = files.RunFolder(Path(temporary))
        write_results(copy / files.METRICS, _anonymous(results))
        if (folder / files.PREDICTIONS).exists():  # for the curves, which show no row of it
            shutil.copy(folder / files.PREDICTIONS, copy.path)
        yield draw_report(copy, images=False)


def _anonymous(results: OfOneStudy) -> OfOneStudy:
    alarms = (
        [] if isinstance(results, GridResults) else results.alarms
    )  # they name sites and classes
    withheld = len(set(results.warnings) - set(alarms))
    notice = (
        "This copy leaves out any images and subgroups, the notes on the data and "
        f"{counted(withheld, 'warning')}. Read those in the run's own report."
    )
    changes = {
        "settings": settings_of(results),
        "warnings": [*alarms, notice],
        "data": _anonymous_data(results.data),
    }
    if isinstance(results, GridResults):
        rows = [row | {"problem": row["problem"] and "see its own report"} for row in results.rows]
        scenarios = [dealing.model_copy(update={"notes": []}) for dealing in results.scenarios]
        changes |= {"rows": rows, "scenarios": scenarios}
    elif isinstance(results, OutcomesResults):
        changes |= {"outcomes": {c: _anonymous(one) for c, one in results.outcomes.items()}}
    else:  # a subgroup's column may hold anything, patients' IDs too
        cohort = [part.model_copy(update={"values": {}}) for part in results.cohort]
        changes |= {"subgroups": {}, "cohort": cohort}
        changes |= {} if isinstance(results, SurvivalResults) else {"subgroup_tests": {}}
    return results.model_copy(update=changes)


def _anonymous_data(data: DataAccount) -> DataAccount:
    return data.model_copy(update={"sources": [], "notes": [], "skipped": [], "conflicts": []})

"""Methods × scenarios × recipes × swept settings × seeds."""

import logging
import math
from contextlib import suppress
from itertools import product
from typing import Any

from oncofed.algorithms.settings import READ_BY, matters_to
from oncofed.data.settings import PartitionSettings, SourceSettings
from oncofed.errors import OncofedError, counted, did_you_mean
from oncofed.experiments import run_folder as files
from oncofed.experiments.grid import (
    MOST_RUNS,
    Cell,
    Grid,
    Partitions,
    dealing_of,
    take_apart,
    write_study,
)
from oncofed.experiments.results import collect, finish, warnings_of
from oncofed.experiments.workers import threads_each, workers_for
from oncofed.files import safe_name
from oncofed.grid_settings import FIVE, Comparison
from oncofed.progress import announce, duration
from oncofed.study import EXECUTING, Study
from oncofed.study_file import Given

_OWN_AXIS = {"method", "scenario", "recipe", "seed"}
_FIXED = {
    "data",
    "custom_scenarios",
    "weights",
    "baselines",
    *EXECUTING,
    *SourceSettings.model_fields,
}
log = logging.getLogger(__name__)


def compare(
    given: Given, folder: files.RunFolder, report: files.Report, *, dry_run: bool
) -> dict[str, Any]:
    settings, shared = take_apart(given, Comparison)
    planned = _plan(settings, shared)
    cells, grid = [cell for cell, _ in planned], Grid(folder, settings, Partitions())
    earlier = _check_earlier(folder, shared)
    states = grid.states(cells)
    to_run = [cell for cell, state in zip(cells, states, strict=True) if state == "to run"]
    seconds = dict(zip((cell.place for cell in to_run), grid.seconds(to_run), strict=True))
    total = sum(seconds.values()) / min(settings.jobs, len(to_run) or 1)
    for warning in warnings_of(grid, to_run):
        log.warning(warning)
    if dry_run:
        runs = [
            {
                **c.condition,
                **c.arm,
                "seed": c.study.seed,
                "state": state,
                "seconds": seconds.get(c.place, 0),
            }
            for c, state in zip(cells, states, strict=True)
        ]
        return {"kind": "plan", "runs": runs, "seconds": total}
    with folder.locked():
        folder.set_mark("compare", runs=earlier | {c.place: changes for c, changes in planned})
        write_study(folder, "compare", settings, shared, cells[0].study)
        failures = {}
        if to_run:
            where = " on one machine like this" if settings.scheduler else ""
            announce(
                f"{len(to_run)} of {counted(len(cells), 'run')} to do. "
                f"Estimated time{where}: about {duration(total)}."
            )
            with workers_for(settings) as workers:
                failures = grid.run(to_run, workers, report)
        metrics, _ = collect(grid, cells, failures)
        return finish(folder, {"kind": "compare"} | metrics, report)


def _plan(settings: Comparison, shared: Given) -> list[tuple[Cell, dict[str, Any]]]:
    """Each run, with what sets it apart. A seed's runs come together, so results come in pairs."""

    def axis(name: str, *default: Any) -> tuple[Any, ...]:
        alone = (shared.values[name],) if name in shared.values else ()
        return getattr(settings, f"{name}s") or alone or default

    methods, sweep = axis("method", *FIVE), settings.sweep
    settings_of = [axis("scenario", None), axis("recipe", "robust"), methods, *sweep.values()]
    if (count := settings.seeds * math.prod(map(len, settings_of))) > MOST_RUNS:
        raise OncofedError(
            f"That makes {count:,} runs, past the limit of {MOST_RUNS:,}. Lower --seeds or --sweep."
        )
    _check_sweep(sweep, [str(method).strip().lower() for method in methods])
    first = shared.study(scenario=settings_of[0][0], **{k: v[0] for k, v in sweep.items()})
    seeds, planned = range(first.seed, first.seed + settings.seeds), {}
    for seed, scenario, recipe, method, *values in product(seeds, *settings_of):
        swept = {k: v for k, v in zip(sweep, values, strict=True) if matters_to(method, k)}
        changes = {"scenario": scenario, "recipe": recipe, "method": method, "seed": seed, **swept}
        study = shared.study(**changes, threads=threads_each(settings, first))
        shown = {name: _in_words(getattr(study, name)) for name in swept}
        dealing = {k: v for k, v in shown.items() if k in PartitionSettings.model_fields}
        condition = {"scenario": dealing_of(study), "recipe": study.recipe, **dealing}
        arm = {"method": study.method} | {k: v for k, v in shown.items() if k not in dealing}
        variant = ",".join([study.method, *(f"{k}={v}" for k, v in sorted(shown.items()))])
        parts = (condition["scenario"], study.recipe, variant, f"seed-{seed}")
        place = "/".join([files.RUNS, *map(safe_name, parts)])
        planned[place] = Cell(condition, arm, study, place), changes
    return list(planned.values())


def _in_words(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value).lower()


def _check_sweep(sweep: dict[str, tuple[str, ...]], methods: list[str]) -> None:
    for name in sweep:
        if name in _OWN_AXIS:
            raise OncofedError(f"--sweep {name}: that has a flag of its own. Use --{name}s.")
        if name not in (open_to := Study.model_fields.keys() - _FIXED):
            hint = did_you_mean(name, open_to) or " Try mu, alpha, participation or local_epochs."
            raise OncofedError(f'--sweep "{name}" is not a setting that can be swept.{hint}')
        if not any(matters_to(method, name) for method in methods):
            raise OncofedError(
                f"--sweep {name} would change none of these methods. Add {READ_BY[name][0]} to "
                "--methods."
            )


def _check_earlier(folder: files.RunFolder, shared: Given) -> dict[str, Any]:
    """Refuses settings that the folder's runs were not made with, even if none is asked again."""
    earlier = (folder.mark("compare") or {}).get("runs", {})
    for place, changes in earlier.items():
        study = None
        with suppress(OncofedError):  # its scenario may have left the study file
            study = shared.study(**changes)
        if study:
            files.RunFolder(folder / place).check(study)
    return earlier

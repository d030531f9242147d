"""Carries a comparison out: runs what is new, and gathers all its runs."""

from oncofed.base.events import log
from oncofed.base.progress import announce
from oncofed.base.wording import counted, duration
from oncofed.experiments.collect import collect, warnings_of, write_grid
from oncofed.experiments.compare.plan import Planner
from oncofed.experiments.grid import (
    Grid,
    Partitions,
    split_settings,
    write_study,
)
from oncofed.experiments.workers import workers_for
from oncofed.runs import folder as files
from oncofed.runs.results.grid import ComparisonResults, Plan
from oncofed.study.given import GivenSettings
from oncofed.study.grids import Comparison


def compare(
    requested: GivenSettings, folder: files.RunFolder, report: files.Report, *, dry_run: bool
) -> ComparisonResults | Plan:
    """Runs the comparison's unfinished runs and returns its results, or for a dry run its plan."""
    settings, shared = split_settings(requested, Comparison)
    planner = Planner(settings, shared)
    planned = planner.cells()
    cells, grid = [cell for cell, _ in planned], Grid(folder, settings, Partitions())
    earlier = planner.check_earlier(folder)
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
        return Plan(kind="plan", runs=runs, seconds=total)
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
        collected, _ = collect(grid, cells, failures)
        results = ComparisonResults(**collected.given, kind="compare")
        write_grid(folder, results, report)
    return results

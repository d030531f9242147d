"""Finds each DATA's optimum or takes it as given, and carries the schemes into a federation."""

from dataclasses import replace
from functools import partial

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.progress import announce
from oncofed.base.wording import counted, duration
from oncofed.experiments.collect import write_grid
from oncofed.experiments.grid import Grid, Partitions, split_settings, write_study
from oncofed.experiments.tune.given import GivenOptima
from oncofed.experiments.tune.optima import Optima
from oncofed.experiments.tune.searching import SearchedOptima
from oncofed.experiments.tune.transfer import cells_of, transfer, write_schemes
from oncofed.experiments.workers import threads_per_worker, workers_for
from oncofed.runs import folder as files
from oncofed.runs.results.common import provenance
from oncofed.runs.results.grid import Plan, TransferResults, TuningResults
from oncofed.study.choice import with_choice
from oncofed.study.given import GivenSettings
from oncofed.study.grids import Tuning

_UNLIKE_SITES = {"sites": 4, "label_skew": 2, "size_skew": 5}


def tune(
    requested: GivenSettings, folder: files.RunFolder, report: files.Report, *, dry_run: bool
) -> TuningResults | Plan:
    settings, chosen = split_settings(requested, Tuning)
    if not chosen.values.get("scenario") and len(chosen.study(sites=2).data) > 1:
        chosen = GivenSettings(_UNLIKE_SITES | chosen.values, chosen.files)
    if "recipe" in chosen.values and not (settings.models or settings.optima):
        chosen = with_choice(chosen, None)
    base = chosen.study(split_seed=chosen.values.get("split_seed", chosen.values.get("seed", 0)))
    if base.folds:
        raise OncofedError(
            "tune takes no --folds: the images that chose a setting would then test it. Tune "
            "first, and cross-validate on other DATA."
        )
    if base.epsilon or base.secure_aggregation:
        raise OncofedError(
            "tune takes neither --epsilon nor --secure-aggregation: each trial reads one site's "
            "exact scores. Tune on public data, and train with what it finds."
        )
    shared = chosen.overridden(
        {"split_seed": base.split_seed, "threads": threads_per_worker(settings, base)}
    )
    grid = Grid(folder, settings, Partitions())
    optima: Optima = (GivenOptima if settings.optima else SearchedOptima)(settings, shared, grid)
    settings = settings.model_copy(update={"schemes": optima.rules})
    grid = replace(grid, settings=settings)
    will_transfer = settings.transfer and optima.can_transfer
    plan = _plan(optima, grid, shared, will_transfer=will_transfer)
    if dry_run:
        return plan
    warnings = optima.dealt.warnings + optima.warnings
    with folder.locked(), workers_for(settings) as workers:
        folder.set_mark("tune", **optima.mark)
        write_study(folder, "tune", settings, chosen, base)
        for warning in warnings:
            log.warning(warning)
        if plan.seconds and (
            optima.has_work or optima.known_schemes or not (folder / files.RESULTS).exists()
        ):
            announce(f"Estimated time: at most about {duration(plan.seconds)}.")
        searched = optima.find(workers)
        with_its_split = chosen.overridden({"split_seed": base.split_seed})
        rows = write_schemes(searched.schemes, with_its_split, folder)
        if will_transfer:
            transferred = transfer(searched.schemes, grid, shared, workers, report)
        else:
            (folder / files.RESULTS).unlink(missing_ok=True)
            fixed = base.model_dump(mode="json", exclude={"model", *searched.schemes[0].values})
            transferred = TransferResults(
                **provenance(),
                rows=[],
                data=optima.dealt.account,
                warnings=[],
                settings=settings.model_dump(mode="json") | fixed,
            )
        warnings = list(dict.fromkeys(warnings + searched.warnings + transferred.warnings))
        results = TuningResults(
            **transferred.given | {"warnings": warnings},
            kind="tune",
            space=optima.space,
            trials=searched.trials,
            schemes=rows,
        )
        write_grid(folder, results, report)
    return results


def _plan(optima: Optima, grid: Grid, shared: GivenSettings, *, will_transfer: bool) -> Plan:
    """Estimates the work. That tries each model, so one that cannot be built is refused now."""
    from oncofed.runs.simulation.time_estimate import TimeEstimator

    nowhere = files.RunFolder(grid.folder / files.SEARCH)
    seconds = partial(TimeEstimator().seconds, folder=nowhere)
    runs = optima.plan(seconds)
    for model, schemes in optima.schemes_per_model.items() if will_transfer else ():
        count = grid.settings.seeds * schemes
        if cells := cells_of([s for s in optima.known_schemes if s.model == model], grid, shared):
            count = grid.states(cells).count("to run")
        runs.append(
            {
                "model": model,
                "work": f"up to {counted(count, 'federation')}" if count else "its federations",
                "state": "to run" if count else "finished",
                "seconds": seconds(grid.partitions.of(shared.study(model=model)), runs=count),
            }
        )
    total = sum(run["seconds"] for run in runs)
    return Plan(kind="plan", runs=runs, seconds=total / grid.settings.jobs)

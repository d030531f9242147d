"""Searches on each DATA, makes schemes of the optima, and carries them into a federation."""

import logging
from dataclasses import asdict
from typing import Any

from oncofed.base.errors import OncofedError
from oncofed.base.files import safe_name, write_csv
from oncofed.base.formats import Stored
from oncofed.base.progress import announce
from oncofed.base.wording import counted, duration
from oncofed.data.groups import class_counts
from oncofed.experiments.collect import write_grid
from oncofed.experiments.grid import Grid, Partitions, split_settings, write_study
from oncofed.experiments.tune.combine import mixed_optimizers
from oncofed.experiments.tune.sampler import RANDOM_STARTS
from oncofed.experiments.tune.schemes import RULES, best
from oncofed.experiments.tune.space import Space, space_of
from oncofed.experiments.tune.transfer import Scheme, schemes_of, transfer, write_schemes
from oncofed.experiments.tune.trials import Search, alone, run_searches
from oncofed.experiments.workers import threads_each, workers_for
from oncofed.runs import folder as files
from oncofed.runs.definition import check_same_data, check_unchanged, definition_of
from oncofed.runs.results.common import provenance
from oncofed.runs.results.grid import Plan, Row, TransferResults, TuningResults
from oncofed.study.given import Given
from oncofed.study.grids import Tuning
from oncofed.study.schema import Study

_UNLIKE_SITES = {"sites": 4, "label_skew": 2, "size_skew": 5}
_OF_THE_FEDERATION = {*_UNLIKE_SITES, "method", "local_epochs", "participation", "keep", "patience"}
_OF_THE_SEARCH = {"search_rounds", "search_epochs", "sampler", "prune"}
log = logging.getLogger(__name__)


def tune(
    given: Given, folder: files.RunFolder, report: files.Report, *, dry_run: bool
) -> TuningResults | Plan:
    settings, chosen = split_settings(given, Tuning)
    if not chosen.values.get("scenario") and len(chosen.study(sites=2).data) > 1:
        chosen = Given(_UNLIKE_SITES | chosen.values, chosen.files)
    base = chosen.study(split_seed=chosen.values.get("split_seed", chosen.values.get("seed", 0)))
    shared = chosen.overridden(
        {"split_seed": base.split_seed, "threads": threads_each(settings, base)}
    )
    space, grid = space_of(settings.space, shared), Grid(folder, settings, Partitions())
    in_a_trial = _in_a_trial(settings, shared)
    definition = definition_of(in_a_trial.study()) | {"space": _in_words(space)}
    definition |= settings.model_dump(include=_OF_THE_SEARCH)
    del definition["model"]  # each has a folder of its own
    federation = base.model_dump(include=_OF_THE_FEDERATION)
    fingerprint = _check_earlier(folder, settings, base, definition, federation)
    dealt = grid.partitions.of(in_a_trial.study())
    if fingerprint:
        check_same_data(folder.path, fingerprint, dealt.fingerprint())
    searches = _searches(settings, in_a_trial, grid)
    will_transfer = settings.transfer and len(base.data) > 1
    plan = _plan(searches, settings, grid, shared, will_transfer=will_transfer)
    if dry_run:
        return plan
    warnings = dealt.warnings + _too_few(settings) + _not_fixed(chosen, settings, space)
    with folder.locked(), workers_for(settings) as workers:
        folder.set_mark(
            "tune", definition=definition, federation=federation, data=dealt.fingerprint()
        )
        write_study(folder, "tune", settings, chosen, base)
        for warning in warnings:
            log.warning(warning)
        if any(len(search.trials) < settings.trials for search in searches):
            announce(f"Estimated time: about {duration(plan.seconds)}, or less with pruning.")
        run_searches(searches, space, settings, workers, folder.path)
        trials = _write_trials(searches, folder)
        schemes = schemes_of(searches, space, settings, shared)
        warnings += _mixed(searches, schemes)
        rows = write_schemes(schemes, chosen.overridden({"split_seed": base.split_seed}), folder)
        if will_transfer:
            transferred = transfer(schemes, grid, shared, workers, report)
        else:
            (folder / files.RESULTS).unlink(missing_ok=True)
            fixed = base.model_dump(mode="json", exclude={"model", *space})
            transferred = TransferResults(
                **provenance(),
                rows=[],
                data=dealt.account,
                warnings=[],
                settings=settings.model_dump(mode="json") | fixed,
            )
        warnings = list(dict.fromkeys(warnings + transferred.warnings))
        results = TuningResults(
            **transferred.given | {"warnings": warnings},
            kind="tune",
            space=_in_words(space),
            trials=trials,
            schemes=rows,
        )
        write_grid(folder, results, report)
    return results


def _check_earlier(
    folder: files.RunFolder, settings: Tuning, base: Study, definition: Stored, federation: Stored
) -> str | None:
    """Refuses settings that the folder's trials were not made with. Returns their data's digest."""
    mark = folder.mark("tune")
    if not (mark and any(folder.path.glob(f"{files.SEARCH}/*/*/*"))):
        return None
    if any(folder.path.glob(f"{files.RUNS}/*")):
        check_unchanged(folder.path, mark["federation"], federation, base.method)
    check_unchanged(folder.path, mark["definition"], definition, base.method)
    if any(folder.path.glob(f"{files.SEARCH}/*/*/trial-{settings.trials}.json")):
        raise OncofedError(
            f"{folder.path} already holds more than --trials {settings.trials}. Raise it, or "
            "choose another --out."
        )
    return mark["data"]


def _in_a_trial(settings: Tuning, shared: Given) -> Given:
    """A trial's settings. It trains centrally, so the federation's own have no part in it."""
    of_federation = {*_UNLIKE_SITES, "participation", "baselines", "score_all_images"}
    values = {key: value for key, value in shared.values.items() if key not in of_federation}
    lengths = {"rounds": settings.search_rounds, "local_epochs": settings.search_epochs}
    return Given(values, shared.files).overridden(lengths | {"keep": "last", "patience": 0})


def _searches(settings: Tuning, in_a_trial: Given, grid: Grid) -> list[Search]:
    study, searches = in_a_trial.study(), []
    sources, dealt = grid.partitions.survey(study).sources, grid.partitions.of(study)
    for number, source in enumerate(sources):
        images = alone(dealt, number).images
        for split in ("train", "validation"):
            if not class_counts([image for image in images if image.split == split]).all():
                raise OncofedError(
                    f"{source.path} cannot be tuned on: its {split} images lack a class. Add "
                    "patients of both classes, or change --validation-share."
                )
    for model in settings.models or (study.model,):
        for number, source in enumerate(sources):
            name = f"{source.name} (DATA)" if source.name in (*RULES, "default") else source.name
            place = grid.folder / files.SEARCH / safe_name(model) / f"data-{number + 1}"
            searches.append(
                Search(model, number, name, place, in_a_trial.overridden({"model": model}))
            )
            for trial in range(settings.trials):
                searches[-1].load(trial)
    return searches


def _plan(
    searches: list[Search], settings: Tuning, grid: Grid, shared: Given, *, will_transfer: bool
) -> Plan:
    """Estimates the work. That tries each model, so one that cannot be built is refused now."""
    from oncofed.runs.simulation.forecast import Forecaster

    forecaster, runs = Forecaster(), list[Row]()
    nowhere = files.RunFolder(grid.folder / files.SEARCH)
    for search in searches:
        left, seconds = settings.trials - len(search.trials), 0.0
        if left:
            dealt = alone(grid.partitions.of(search.shared.study()), search.source)
            seconds = left * forecaster.seconds(dealt, nowhere)
        work = f"{counted(left or settings.trials, 'trial')} on {search.name}"
        runs.append(
            {
                "model": search.model,
                "work": work,
                "state": "to run" if left else "finished",
                "seconds": seconds,
            }
        )
    for model in dict.fromkeys(search.model for search in searches) if will_transfer else ():
        study = shared.study(model=model)
        count = settings.seeds * (len(study.data) + len(settings.schemes))
        seconds = count * forecaster.seconds(grid.partitions.of(study), nowhere)
        runs.append(
            {
                "model": model,
                "work": f"up to {count} federations",
                "state": "to run",
                "seconds": seconds,
            }
        )
    total = sum(run["seconds"] for run in runs)
    return Plan(kind="plan", runs=runs, seconds=total / settings.jobs)


def _in_words(space: Space) -> str:
    def words(axis: dict[str, Any]) -> str:
        return (
            ",".join(map(str, axis["options"]))
            if "options" in axis
            else "{low}..{high}".format(**axis)
        )

    return "; ".join(f"{name}={words(asdict(axis))}" for name, axis in space.items())


def _not_fixed(chosen: Given, settings: Tuning, space: Space) -> list[str]:
    return [
        f"{name} = {chosen.values[name]} sets only the default scheme, and the search still varies "
        f"it. To fix it, give --space {name}={chosen.values[name]}."
        for name in space
        if name in chosen.values and name not in settings.space
    ]


def _too_few(settings: Tuning) -> list[str]:
    starts = RANDOM_STARTS[settings.sampler]
    warning = (
        f"With {counted(settings.trials, 'trial')} this is only a random search: TPE starts to "
        f"learn after {starts}. Raise --trials to {starts + 20} or so."
    )
    return [warning] if settings.trials <= starts else []


def _mixed(searches: list[Search], schemes: list[Scheme]) -> list[str]:
    found = []
    for model in (scheme.model for scheme in schemes if scheme.name == "combined"):
        if warning := mixed_optimizers(
            [best(s.in_order).values for s in searches if s.model == model]
        ):
            found.append(f"{model}: {warning}")
            log.warning(found[-1])
    return found


def _write_trials(searches: list[Search], folder: files.RunFolder) -> list[Row]:
    rows = [
        {
            "model": search.model,
            "data": search.name,
            "trial": trial.number + 1,
            "state": trial.state,
        }
        | {"learning_rate" if name == "lr" else name: value for name, value in trial.values.items()}
        | {"validation_loss": trial.losses[-1] if trial.losses else None, "validation_f1": trial.f1}
        | {"rounds": len(trial.losses), "seconds": trial.seconds, "problem": trial.problem}
        for search in searches
        for trial in search.in_order
    ]
    write_csv(folder / files.TRIALS, list(rows[0]), [list(map(row.get, rows[0])) for row in rows])
    return rows

"""Runs the searches. A trial trains on one DATA alone, and leaves one small file.

A trial is judged by its cross-entropy on validation after the last round, before calibration. The
adjusted loss trains a model for equally common classes, so on imbalanced data that cross-entropy
can be high for a good model.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.base.progress import announce, bar
from oncofed.base.seeds import derive
from oncofed.base.wording import counted
from oncofed.experiments.tune import sampler
from oncofed.experiments.tune.sampler import Trial
from oncofed.experiments.tune.space import Space, Values, applicable
from oncofed.experiments.workers import Job, Workers
from oncofed.runs.partition import Partition, partition, survey_for
from oncofed.study.given import GivenSettings
from oncofed.study.grids import Tuning
from oncofed.study.schema import Study


@dataclass
class Search:
    """The hyperparameter search of one model on one DATA."""

    model: str
    source: int
    name: str  # the DATA's
    folder: Path
    shared: GivenSettings  # every setting but the searched ones
    trials: dict[int, Trial] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.model} on {self.name}"

    def load(self, number: int) -> None:
        if (path := self.file(number)).exists():
            self.trials[number] = _read_trial(path)

    def file(self, number: int) -> Path:
        return self.folder / f"trial-{number}.json"

    @property
    def in_order(self) -> list[Trial]:
        return [trial for _, trial in sorted(self.trials.items())]


def alone(whole: Partition, source: int) -> Partition:
    """Keeps one DATA's training and validation images. A trial never holds a test image."""
    images = [i for i in whole.images if i.source == source and i.split != "test"]
    return replace(whole, sites=gather(images, lambda image: image.site))


def run_searches(
    searches: Sequence[Search], space: Space, settings: Tuning, workers: Workers, home: Path
) -> None:
    """Runs the missing trials: side by side, unless one needs the results of earlier ones."""
    # The first `free` trials depend on no others.
    free = sampler.UNPRUNED_STARTS if settings.prune else sampler.RANDOM_STARTS[settings.sampler]

    def start(search: Search, number: int) -> None:
        seed = derive(search.shared.study().seed, search.model, search.source)
        values = sampler.propose(space, number, search.in_order, settings.sampler, seed)
        ceilings = sampler.ceilings(number, search.in_order) if settings.prune else []
        work = partial(_run_trial, search.source, search.file(number), number, values, ceilings)
        study = search.shared.study(**applicable(values, search.shared))
        workers.add(Job(work, study, home, (search, number, values)))

    def start_next(search: Search) -> None:
        number = min(set(range(settings.trials + 1)) - search.trials.keys())
        if free <= number < settings.trials:
            start(search, number)

    for search in searches:
        for number in sorted(set(range(min(free, settings.trials))) - search.trials.keys()):
            start(search, number)
        start_next(search)
    with bar("Trials", sum(settings.trials - len(s.trials) for s in searches)) as advance:
        for job, failure in workers.results():
            search, number, values = job.tag
            if failure:
                _record(search.file(number), Trial(number, values, "failed", [], problem=failure))
            search.load(number)
            advance(1)
            trial = search.trials[number]
            outcome = (
                f"validation loss {trial.loss:.4f}" if trial.state == "complete" else trial.state
            )
            announce(f"{search}, trial {number + 1} of {settings.trials}: {outcome}")
            start_next(search)
    for search in searches:
        if all(trial.state != "complete" for trial in search.in_order):
            raise OncofedError(
                f"All {counted(settings.trials, 'trial')} of {search} failed. "
                f"Change --space, with a new --out. The first: {search.trials[0].problem}"
            )


def _run_trial(
    source: int, path: Path, number: int, values: Values, ceilings: list[float], study: Study
) -> None:
    """Trains one trial centrally, and records it. ceilings: the losses above which it is pruned."""
    from oncofed.federation.coordinator.checkpoint import State
    from oncofed.federation.coordinator.roster import enrol
    from oncofed.runs.fit import train_model
    from oncofed.runs.simulation.federation import simulating

    def losses(state: State) -> list[float]:
        by_round = [record.validation.loss for record in state.history if record.round]
        if None in by_round:
            raise OncofedError("min_class_images withholds every validation image. Lower it.")
        return [loss for loss in by_round if loss is not None]

    def is_hopeless(state: State) -> bool:
        round = state.last.round
        return bool(ceilings and round) and losses(state)[-1] > ceilings[round - 1]

    one_source = alone(partition(study, survey_for(study)), source)
    with simulating(
        "Trial", one_source, {"central": list(one_source.sites)}, path.with_suffix("")
    ) as central:
        state = train_model(central, enrol(central.aggregator), is_hopeless)
    trial = Trial(
        number,
        values,
        "pruned" if state.last.round < study.rounds else "complete",
        losses(state),
        state.history[-1].validation.weighted_f1,
        sum(record.seconds for record in state.history),
    )
    _record(path, trial)


def _record(path: Path, trial: Trial) -> None:
    stored = {
        "number": trial.number,
        "values": trial.values,
        "state": trial.state,
        "losses": trial.losses,
        "f1": trial.f1,
        "seconds": trial.seconds,
        "problem": trial.problem,
    }
    formats.TRIAL.write(path, {"trial": stored})
    shutil.rmtree(path.with_suffix(""), ignore_errors=True)  # its checkpoint


def _read_trial(path: Path) -> Trial:
    try:
        stored = formats.TRIAL.read(path)["trial"]
        if "method" in stored["values"]:  # no search varies it, and it could name a module
            raise formats.damaged(path)
        keys = "number", "values", "state", "losses", "f1", "seconds", "problem"
        return Trial(*(stored[key] for key in keys))
    except (KeyError, TypeError) as error:
        raise formats.damaged(path) from error

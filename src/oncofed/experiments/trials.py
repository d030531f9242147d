"""Runs the searches. A trial trains on one DATA alone, and leaves one small file."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

from oncofed.data.groups import gather
from oncofed.errors import OncofedError, counted
from oncofed.experiments import run_folder as files
from oncofed.experiments.partition import Partition, partition, survey_for
from oncofed.experiments.workers import Job, Workers
from oncofed.files import write_json
from oncofed.grid_settings import Tuning
from oncofed.progress import announce, bar
from oncofed.search import sampler
from oncofed.search.sampler import Trial
from oncofed.search.space import Space, Values, applicable
from oncofed.seeds import derive
from oncofed.study import Study
from oncofed.study_file import Given


@dataclass
class Search:
    """One model on one DATA."""

    model: str
    source: int
    name: str  # the DATA's
    folder: Path
    shared: Given  # every setting but the searched ones
    trials: dict[int, Trial] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.model} on {self.name}"

    def load(self, number: int) -> None:
        if (path := self.file(number)).exists():
            self.trials[number] = Trial(**files.read_json(path)["trial"])

    def file(self, number: int) -> Path:
        return self.folder / f"trial-{number}.json"

    @property
    def in_order(self) -> list[Trial]:
        return [trial for _, trial in sorted(self.trials.items())]


def alone(dealt: Partition, source: int) -> Partition:
    """One DATA's training and validation images. A trial never holds a test image."""
    images = [i for i in dealt.images if i.source == source and i.split != "test"]
    return replace(dealt, sites=gather(images, lambda image: image.site))


def run_searches(
    searches: Sequence[Search], space: Space, settings: Tuning, workers: Workers, home: Path
) -> None:
    """Trials that need no earlier result run side by side, and so do different searches."""
    free = sampler.UNPRUNED_STARTS if settings.prune else sampler.RANDOM_STARTS[settings.sampler]

    def start(search: Search, number: int) -> None:
        seed = derive(search.shared.study().seed, search.model, search.source)
        values = sampler.propose(space, number, search.in_order, settings.sampler, seed)
        ceilings = sampler.ceilings(number, search.in_order) if settings.prune else []
        work = partial(_try, search.source, search.file(number), number, values, ceilings)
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


def _try(
    source: int, path: Path, number: int, values: Values, ceilings: list[float], study: Study
) -> None:
    from oncofed.algorithms.choose import choose_method
    from oncofed.experiments.simulate import learner_for, simulate
    from oncofed.federation.checkpoint import State
    from oncofed.training.hardware import using
    from oncofed.training.probes import check_memory

    def losses(state: State) -> list[float]:
        return [record["validation"]["loss"] for record in state.history if record["round"]]

    def is_hopeless(state: State) -> bool:
        return (
            bool(ceilings and state.last.round)
            and losses(state)[-1] > ceilings[state.last.round - 1]
        )

    dealt = alone(partition(study, survey_for(study)), source)
    method, members = choose_method(study, study.lr), {"central": list(dealt.sites)}
    with using(study) as device:
        learner = learner_for(study, device, dealt.cache)
        check_memory(learner, *study.width_and_height, min(study.batch_size, len(dealt.images)))
        place = path.with_suffix("")
        run = simulate("Trial", members, dealt, learner, method, learner.read(), place, is_hopeless)
    history = run.state.history
    trial = Trial(
        number,
        values,
        "pruned" if run.stopped_early else "complete",
        losses(run.state),
        history[-1]["validation"]["weighted_f1"],
        sum(record["seconds"] for record in history),
    )
    _record(path, trial)


def _record(path: Path, trial: Trial) -> None:
    write_json(path, {"format_version": files.FORMAT_VERSION, "trial": asdict(trial)})
    shutil.rmtree(path.with_suffix(""), ignore_errors=True)  # its checkpoint

"""Proposes the next trial from the earlier ones, by Optuna's TPE, and says when to prune it.

A proposal depends on the seed and the earlier trials alone. So a search goes on from its stored
trials as if it had never stopped, and finds the same with any number of workers.
"""

import math
import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import optuna
from optuna import distributions
from optuna.trial import TrialState

from oncofed.base.seeds import derive
from oncofed.experiments.tune.space import Range, Space, Values

RANDOM_STARTS = {"optuna": 10, "hyperopt": 20}
UNPRUNED_STARTS = 5


@dataclass(frozen=True)
class Trial:
    """One tried set of hyperparameters, with its validation losses."""

    number: int  # from 0
    values: Values
    state: Literal["complete", "pruned", "failed"]
    losses: list[float]  # on validation, after each round from the first
    f1: float | None = None
    seconds: float = 0
    problem: str | None = None

    @property
    def loss(self) -> float:
        return self.losses[-1] if self.state == "complete" else math.inf


def propose(space: Space, number: int, earlier: Sequence[Trial], sampler: str, seed: int) -> Values:
    shapes = {name: _distribution(axis) for name, axis in space.items()}
    options: dict[str, Any] = {"multivariate": True}
    if sampler == "hyperopt":
        options = {"multivariate": False, "gamma": lambda n: min(math.ceil(0.25 * n**0.5), 25)}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that some options are experimental, or will be retired
        starts, trial_seed = RANDOM_STARTS[sampler], derive(seed, number) % 2**32
        tpe = optuna.samplers.TPESampler(n_startup_trials=starts, seed=trial_seed, **options)
        study = optuna.create_study(sampler=tpe)
        for trial in earlier if number >= starts else ():
            is_pruned = trial.state == "pruned"
            study.add_trial(
                # A failure counts as the worst loss: Optuna would ignore it, and try there again.
                optuna.trial.create_trial(
                    state=TrialState.PRUNED if is_pruned else TrialState.COMPLETE,
                    value=None if is_pruned else trial.loss,
                    params=trial.values,
                    distributions=shapes,
                    intermediate_values=dict(enumerate(trial.losses)),
                )
            )
        values = study.ask(shapes).params
    optuna.logging.set_verbosity(verbosity)
    return values


def ceilings(number: int, earlier: Sequence[Trial]) -> list[float]:
    """Returns each round's median loss of the complete trials, above which a trial is pruned."""
    complete = [trial.losses for trial in earlier if trial.state == "complete"]
    rounds = zip(*complete, strict=True) if number >= UNPRUNED_STARTS else ()
    return list(map(statistics.median, rounds))


def _distribution(axis: Any) -> distributions.BaseDistribution:
    if not isinstance(axis, Range):
        return distributions.CategoricalDistribution(axis.options)
    is_whole = isinstance(axis.low, int)
    kind: Any = distributions.IntDistribution if is_whole else distributions.FloatDistribution
    return kind(axis.low, axis.high, log=axis.low > 0)

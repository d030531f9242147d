"""A scheme, and the rules that turn several data sets' searches into one setting."""

import math
import statistics
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import get_args

import numpy as np

from oncofed.base.seeds import stream
from oncofed.experiments.tune.combine import merged
from oncofed.experiments.tune.sampler import Trial
from oncofed.experiments.tune.space import Range, Space, Values, applicable
from oncofed.study.given import GivenSettings
from oncofed.study.grids import Rule

Searches = Sequence[Sequence[Trial]]  # each data set's trials
RULE_NAMES: tuple[Rule, ...] = get_args(Rule)
_CANDIDATES = 2000


@dataclass(frozen=True)
class Scheme:
    """A named set of hyperparameters for one model: a DATA's optimum, or a rule's result."""

    model: str
    name: str
    values: Values
    loss: float | None = None  # on validation, of the trial that found it
    f1: float | None = None

    def changes(self, shared: GivenSettings) -> Values:
        return applicable(self.values, shared) | {"model": self.model}


def best(trials: Sequence[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial.loss)


def _by_mean(mean: Callable[[list[float]], float], searches: Searches, space: Space) -> Values:
    optima = sorted(map(best, searches), key=lambda trial: trial.loss)  # which breaks a tie in F1
    means = {name: mean for name, axis in space.items() if isinstance(axis, Range) or name == "lr"}
    values = merged([trial.values for trial in optima], [trial.f1 or 0 for trial in optima], means)
    return {n: round(v) if isinstance(optima[0].values[n], int) else v for n, v in values.items()}


def _geometric_mean(values: list[float]) -> float:
    return statistics.geometric_mean(values) if all(values) else 0.0


def surface(searches: Searches, space: Space) -> Values:
    """Returns the setting whose mean loss is least, over a model of each data set's losses.

    This is FLoRA's average of local models (Zhou et al., 2023), with Gaussian processes.
    """
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    def features(settings: Sequence[Values]) -> np.ndarray:
        return np.array([[f for n, a in space.items() for f in a.features(s[n])] for s in settings])

    random = stream(0, "surface")
    candidates = [
        trial.values for trials in searches for trial in trials if trial.state != "failed"
    ]
    candidates += [{n: axis.draw(random) for n, axis in space.items()} for _ in range(_CANDIDATES)]
    total = np.zeros(len(candidates))
    for trials in searches:
        losses = _final_losses(trials)
        kernel = kernels.Matern(0.5, (0.1, 10), nu=2.5) + kernels.WhiteKernel(0.1, (1e-4, 1))
        model = GaussianProcessRegressor(kernel, normalize_y=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that few trials put a constant at its bound
            # Fitted to logarithms, since losses span orders of magnitude.
            model.fit(features([t.values for t in trials]), [math.log(x + 1e-6) for x in losses])
        total += np.exp(model.predict(features(candidates)))
    return candidates[total.argmin()]


def _final_losses(trials: Sequence[Trial]) -> list[float]:
    """Returns each trial's final loss, which is estimated for those that did not complete.

    A pruned trial is taken to go on as the median does, and a failed one to be the worst.
    """
    median = (
        np.median([trial.losses for trial in trials if trial.state == "complete"], axis=0) + 1e-9
    )
    ends = [
        t.losses[-1] * median[-1] / median[len(t.losses) - 1] if t.losses else None for t in trials
    ]
    return [max(filter(None, ends), default=0) if end is None else end for end in ends]


MEANS: dict[str, Callable[[list[float]], float]] = {
    "combined": statistics.fmean,
    "geometric": _geometric_mean,
}
RULES: dict[str, Callable[[Searches, Space], Values]] = {
    **{name: partial(_by_mean, mean) for name, mean in MEANS.items()},
    "surface": surface,
}

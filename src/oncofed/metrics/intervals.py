"""95% intervals from a bootstrap over patients, whose images are not independent."""

from collections.abc import Callable

import numpy as np

from oncofed.metrics.scores import Predictions, Scores, score
from oncofed.seeds import stream

RESAMPLES = 2000
_TAIL = 0.025
_WEIGHTS_AT_ONCE = 500_000

Interval = tuple[float, float] | None


def intervals(predictions: Predictions, seed: int) -> dict[str, Interval]:
    found = _bootstrap(lambda weights: score(predictions, weights), predictions.groups, seed)
    for name, value in score(predictions).items():
        # Five cancers out of five resample to 100% every time, yet prove little. There the exact
        # binomial bound serves: the worst rate that would still give this result 2.5% of the time.
        if value in (0, 1) and name not in ("loss", "brier"):
            bound = _TAIL ** (1 / max(_patients_behind(name, predictions), 1))
            found[name] = (bound, 1.0) if value else (0.0, 1 - bound)
    return found


def differences(one: Predictions, other: Predictions, seed: int) -> dict[str, Interval]:
    """Intervals for one model's scores less another's, paired on the same images."""

    def gaps(weights: np.ndarray) -> Scores:
        theirs = score(other, weights)
        return {name: ours - theirs[name] for name, ours in score(one, weights).items()}

    return _bootstrap(gaps, one.groups, seed)


def _bootstrap(
    statistic: Callable[[np.ndarray], Scores], groups: np.ndarray, seed: int
) -> dict[str, Interval]:
    distinct, group_of = np.unique(groups, return_inverse=True)
    patients = len(distinct)
    if patients < 2:
        return dict.fromkeys(statistic(np.ones(len(groups))))
    random, lot = stream(seed, "bootstrap"), max(1, _WEIGHTS_AT_ONCE // len(groups))
    lots = []
    for done in range(0, RESAMPLES, lot):
        draws = random.multinomial(patients, [1 / patients] * patients, min(lot, RESAMPLES - done))
        lots.append(statistic(draws[:, group_of].astype(float)))
    return {name: _percentiles(np.concatenate([lot[name] for lot in lots])) for name in lots[0]}


def _percentiles(values: np.ndarray) -> Interval:
    defined = values[~np.isnan(values)]
    if not len(defined):
        return None
    low, high = np.quantile(defined, [_TAIL, 1 - _TAIL])
    return float(low), float(high)


def _patients_behind(name: str, predictions: Predictions) -> int:
    def patients(chosen: np.ndarray) -> int:
        return len(np.unique(predictions.groups[chosen]))

    cancers, others = patients(predictions.labels == 1), patients(predictions.labels == 0)
    if name == "accuracy" or name.startswith("weighted"):
        return len(np.unique(predictions.groups))
    special = {
        "sensitivity": cancers,
        "specificity": others,
        "precision": patients(predictions.predicted == 1),
    }
    return special.get(name, min(cancers, others))

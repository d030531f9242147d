"""The c-index and the time-dependent AUC: how often whoever fared worse had the higher risk.

Both are shares of pairs. A site sends the sums of each patient's counts of pairs, and of their
products. Those give the share and its variance, by the infinitesimal jackknife, for any number of
models at once. Harrell et al., 1982, JAMA 247:2543; Uno et al., 2007, JASA 102:527.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from oncofed.metrics.intervals import FEWEST_PATIENTS, exact_interval
from oncofed.metrics.records import Measured
from oncofed.metrics.survival.follow_up import FollowUp

UNDEFINED = Measured(value=None, interval=None)
_UNIT = 1000  # pairs are counted in thousands, which keeps products in the range of a masked sum
_PAIRS_AT_ONCE = 2**22


def pair_counts(
    models: Sequence[FollowUp], horizon: float | None = None, weights: np.ndarray | None = None
) -> np.ndarray:
    """Returns (examples, 1 + models): each one's pairs, and those that each model ranks rightly.

    A pair is an event and an example that outlasted it, and it counts for both. With a horizon, the
    event came by then and the other example was followed beyond it. A tie in risk counts a half.
    weights: of the examples; a pair has their product.
    """
    times, events = models[0].times, models[0].events > 0
    weights = np.ones(len(times)) if weights is None else weights
    firsts = np.flatnonzero(events if horizon is None else events & (times <= horizon))
    counts = np.zeros((len(times), 1 + len(models)))
    for rows in np.array_split(firsts, 1 + len(firsts) * len(times) // _PAIRS_AT_ONCE):
        ends = times[rows, None]
        is_pair = (times > ends) | ((times == ends) & ~events)
        is_pair = is_pair if horizon is None else is_pair & (times > horizon)
        pairs = is_pair * np.outer(weights[rows], weights)
        right = ((1 + np.sign(m.risks[rows, None] - m.risks)) / 2 * pairs for m in models)
        for column, matrix in enumerate((pairs, *right)):
            counts[rows, column] += matrix.sum(axis=1)
            counts[:, column] += matrix.sum(axis=0)
    return counts


def pair_sums(models: Sequence[FollowUp], horizon: float | None = None) -> np.ndarray:
    """Returns the sums of one stratum's pairs, as a square of 2 + models.

    It is the sum over patients of v·vᵀ, where v is a 1 and then the patient's `pair_counts`. Its
    first cell counts only the patients with an event, whose number limits what can be known.
    """
    first = models[0]
    counts = pair_counts(models, horizon, None if horizon is None else _ipcw(first, horizon))
    places = np.unique(first.groups, return_inverse=True)[1]
    by_patient = np.zeros((places.max(initial=-1) + 1, 1 + counts.shape[1]))
    np.add.at(by_patient[:, 1:], places, counts / _UNIT)
    by_patient[:, 0] = 1
    sums = by_patient.T @ by_patient
    has_event = (first.events > 0) & (first.times <= (horizon or np.inf)) & (counts[:, 0] > 0)
    sums[0, 0] = len(np.unique(first.groups[has_event]))
    return sums


def site_sums(models: Sequence[FollowUp], horizon: float) -> dict[str, np.ndarray]:
    """Returns one site's sums for every model's c-index, and for the first one's AUC."""
    at_horizon, sizes = pair_sums(models[:1], horizon), sizes_of(models[0])
    return {"pairs": pair_sums(models), "at_horizon": at_horizon, "sizes": sizes}


def sizes_of(follow_up: FollowUp) -> np.ndarray:
    """Counts the examples, their patients, and those patients who had the event."""
    groups = follow_up.groups
    patients = len(np.unique(groups)), len(np.unique(groups[follow_up.events > 0]))
    return np.array([len(groups), *patients], float)


def within(
    strata: np.ndarray, models: Sequence[FollowUp], horizon: float | None = None
) -> np.ndarray:
    """Adds up the `pair_sums` of each stratum, such as each site."""
    total = np.zeros((2 + len(models),) * 2)
    for rows in (strata == stratum for stratum in np.unique(strata)):
        total += pair_sums([model.only(rows) for model in models], horizon)
    return total


def share_of(sums: np.ndarray, model: int = 0) -> Measured:
    """Returns a model's share of rightly ranked pairs.

    Its interval is the exact binomial one, for as many trials as would vary alike (Korn and
    Graubard, 1998).
    """
    value, error = _estimate(sums, np.eye(len(sums) - 2)[model])
    if value is None:
        return UNDEFINED
    value, events = float(np.clip(value, 0, 1)), sums[0, 0]
    trials = events
    if events >= FEWEST_PATIENTS and error > 1e-4 and 0 < value < 1:
        trials = value * (1 - value) / (error * stdtrit(events - 1, 0.975) / 1.96) ** 2
    low, high = exact_interval(value * trials, trials)
    return Measured(value=value, interval=(float(low), float(high)))


def gain_of(sums: np.ndarray, over: int) -> Measured:
    """Returns the first model's share less another's, with a paired interval."""
    models = np.eye(len(sums) - 2)
    gap, error = _estimate(sums, models[0] - models[over])
    if gap is None or sums[0, 0] < FEWEST_PATIENTS:
        return Measured(value=gap, interval=None)
    reach = float(error * stdtrit(sums[0, 0] - 1, 0.975))
    return Measured(value=gap, interval=(max(gap - reach, -1), min(gap + reach, 1)))


def _estimate(sums: np.ndarray, contrast: np.ndarray) -> tuple[float | None, float]:
    """Returns a weighted sum of the models' shares, and its standard error."""
    if (pairs := sums[0, 1]) * _UNIT < 1e-3:
        return None, 0
    value = float(contrast @ sums[0, 2:] / pairs)
    influence = np.append(-value, contrast) / (pairs / 2)  # each pair was counted twice
    return value, float(max(influence @ sums[1:, 1:] @ influence, 0)) ** 0.5


def _ipcw(follow_up: FollowUp, horizon: float) -> np.ndarray:
    """Returns one over each example's chance of not having been censored, by Kaplan–Meier."""
    times, places = np.unique(follow_up.times, return_inverse=True)
    leaving, events = (np.bincount(places, w, len(times)) for w in (None, follow_up.events))
    could_be_censored = leaving[::-1].cumsum()[::-1] - events
    uncensored = np.cumprod(1 - (leaving - events) / could_be_censored.clip(1))
    steps = np.searchsorted(times, np.minimum(follow_up.times, horizon), side="right")
    chances = np.append(1, uncensored)[steps]
    return np.divide(1, chances, out=np.zeros(len(chances)), where=chances > 0)

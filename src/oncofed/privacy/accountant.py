"""How much noise a guarantee takes. Every `noise_std` here is for a sensitivity of 1."""

import math
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr

_STEPS_IN_EPSILON = 5000  # of the accountant's grid, which errs on the safe side


def epsilon_of(noise_std: float, delta: float) -> float:
    """Returns the ε of one Gaussian release.

    Several compose exactly as one whose 1/σ² is the sum of theirs.
    """
    if _excess(0, noise_std, delta) <= 0:
        return 0.0
    return brentq(_excess, 0, 1 / noise_std**2 + 10 / noise_std, args=(noise_std, delta))


@cache
def noise_std_for(epsilon: float, delta: float) -> float:
    return (1 + 1e-7) * brentq(lambda std: _excess(epsilon, std, delta), 1e-3, 1e5)


def max_membership_tpr(epsilon: float, delta: float, false_hits: float = 0.01) -> float:
    """Returns the largest share of patients that any membership test can find at this ε and δ.

    false_hits: the share of other people whom that test takes for patients.
    """
    inverse = math.exp(-min(epsilon, 100))
    return min(1.0, false_hits / inverse + delta, 1 - inverse * (1 - false_hits - delta))


def _excess(epsilon: float, noise_std: float, delta: float) -> float:
    """Returns the true δ less the allowed: Balle and Wang, 2018, arXiv:1805.06530, theorem 8."""
    near, far = log_ndtr(np.array([0.5, -0.5]) / noise_std - epsilon * noise_std)
    return float(np.exp(near) - np.exp(epsilon + far)) - delta


def epsilon_of_steps(
    noise_std: float, rate: float, steps: int, delta: float, beside: float = 0, grid: float = 1e-4
) -> float:
    """Returns the ε of steps that sample patients at this rate. beside: other releases' 1/σ²."""
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
    from dp_accounting.pld import PLDAccountant

    accountant = PLDAccountant(value_discretization_interval=grid)
    accountant.compose(PoissonSampledDpEvent(rate, GaussianDpEvent(noise_std)), steps)
    if beside:
        accountant.compose(GaussianDpEvent(beside**-0.5))
    return accountant.get_epsilon(delta)


@cache
def noise_std_for_steps(
    epsilon: float, delta: float, rate: float, steps: int, beside: float
) -> float:
    """Returns a noise within half a percent of the least that suffices, and never below it."""

    def suffices(noise_std: float) -> bool:
        grid = epsilon / _STEPS_IN_EPSILON
        return epsilon_of_steps(noise_std, rate, steps, delta, beside, grid) <= epsilon

    enough = (steps / (noise_std_for(epsilon, delta) ** -2 - beside)) ** 0.5  # without sampling
    if rate == 1:
        return enough
    while suffices(too_little := enough / 1.5):
        enough = too_little
    while enough > 1.005 * too_little:
        middle = (enough + too_little) / 2
        too_little, enough = (too_little, middle) if suffices(middle) else (middle, enough)
    return enough

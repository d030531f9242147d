"""The head of survival: a Cox model with a ridge penalty, stratified by site.

The sites' information matrices at zero give the penalty, and a change of coordinates in which the
likelihood is nearly round. A few sums of gradients then find its maximum. With covariates, the
image alone and the covariates alone are fitted in the same steps.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from oncofed.algorithms.heads.contract import deviations_in
from oncofed.algorithms.heads.ridge import RidgeSolver

# Given each model's coefficients as a row: their log likelihoods, and their gradients.
Likelihoods = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
SPANS = 4  # up to the horizon, in each of which the baseline hazard is taken to be constant
_PENALTIES = 2 ** np.arange(-5, 6.1, 0.5)  # times the number of features
# The penalty with the highest marginal likelihood gave risks that were too sure on TCGA's kidneys.
_CAUTION = 2
# A few events say little of the penalty, so it has a log-normal prior: its median, and its spread.
_USUAL_PENALTY, _PENALTY_STD = 3, 0.3
_COVARIATE_PENALTY = 1.0  # a standard normal prior on each log hazard ratio
_MOST_STEPS, _TOLERANCE = 30, 1e-3


class CoxSolver(RidgeSolver):
    """Turns a private study's noisy contrast into a Cox model's first step from zero."""

    def constrained(self, means: Tensor, counts: Tensor) -> Tensor:
        """Takes the events' excess over their risk sets as the gap, centred on all patients."""
        return means.new_tensor([-0.5, 0.5]).outer(means[1])


def fit_cox(
    information: np.ndarray,
    gradient: np.ndarray,
    events: float,
    n_covariates: int,
    likelihoods: Likelihoods,
    ridge_penalty: float | None = None,
) -> np.ndarray:
    """Returns the whole model's coefficients as a row; with covariates, also the other two's.

    information, gradient: the sites' totals at zero. ridge_penalty: for each event and feature.
    """
    width = len(gradient)
    image, covariates = np.split(np.arange(width), [width - n_covariates])
    parts = [np.arange(width), image, covariates] if n_covariates else [image]
    of_image = information[np.ix_(image, image)]
    if events < 1e-6 or of_image.trace() < 1e-6:  # no event had anybody to be set against
        return np.zeros((len(parts), width))
    deviations = deviations_in(torch.from_numpy(of_image / events), 0).numpy()
    penalty = (ridge_penalty or 0) * events * len(image) or _likeliest_penalty(
        of_image / np.outer(deviations, deviations), gradient[image] / deviations
    )
    penalties = np.append(penalty * deviations**2, [_COVARIATE_PENALTY] * n_covariates)
    return _maximum(information, penalties, parts, likelihoods)


def baseline_hazard(events: np.ndarray, exposure: np.ndarray) -> float:
    """Returns the cumulative hazard by the horizon, of a patient whose log hazard ratio is zero.

    events: in each span. exposure: the shares of it that patients were at risk, times their ratios.
    """
    overall = max(events.sum(), 0.5) / max(exposure.sum(), 1)
    # One more patient's worth of exposure steadies a span that few reached.
    return float(((events + overall) / (exposure + 1)).sum())


def exposure_in_spans(times: np.ndarray, horizon: float) -> np.ndarray:
    """Returns (examples, SPANS): the share of each span for which each example was at risk.

    Whoever left within a span counts a half. The exact share could show a lone patient's time.
    """
    ends = np.arange(1, SPANS + 1) / SPANS * horizon
    return (1 + np.sign(np.searchsorted(ends, times)[:, None] - np.arange(SPANS))) / 2


def residuals_for_noise(events: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Returns the martingale residuals, doubled and cut off at ±1.

    Noise is as large as the largest residual could be, so few are left much smaller than that.
    """
    return np.nan_to_num(2 * (events - expected)).clip(-1, 1)


def _likeliest_penalty(information: np.ndarray, gradient: np.ndarray) -> float:
    """Chooses the penalty by Laplace's approximation to the marginal likelihood (MacKay, 1992)."""
    variances, axes = np.linalg.eigh(information)
    penalties, variances = len(gradient) * _PENALTIES[:, None], variances.clip(0)
    evidence = (gradient @ axes) ** 2 / (variances + penalties) - np.log1p(variances / penalties)
    surprise = (np.log(_CAUTION * _PENALTIES / _USUAL_PENALTY) / _PENALTY_STD) ** 2
    return _CAUTION * float(penalties[(evidence.sum(axis=1) - surprise).argmax(), 0])


def _maximum(
    information: np.ndarray,
    penalties: np.ndarray,
    parts: Sequence[np.ndarray],
    likelihoods: Likelihoods,
) -> np.ndarray:
    """Maximises each model's penalised likelihood. parts: the inputs that each model reads."""
    curvature = information + np.diag(penalties)
    roots = [np.linalg.inv(np.linalg.cholesky(curvature[np.ix_(part, part)])) for part in parts]
    starts = np.cumsum([len(part) for part in parts])

    def coefficients_at(point: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(parts), len(penalties)))
        for row, part, root, own in zip(rows, parts, roots, np.split(point, starts), strict=False):
            row[part] = own @ root
        return rows

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = likelihoods(rows := coefficients_at(point))
        slopes = zip(roots, penalties * rows - gradients, parts, strict=True)
        gradient = np.concatenate([root @ slope[part] for root, slope, part in slopes])
        return float((penalties * rows**2).sum() / 2 - values.sum()), gradient

    limits = {"maxfun": _MOST_STEPS, "gtol": _TOLERANCE, "ftol": 1e-8}
    found = minimize(loss, np.zeros(starts[-1]), jac=True, method="L-BFGS-B", options=limits)
    return coefficients_at(found.x)

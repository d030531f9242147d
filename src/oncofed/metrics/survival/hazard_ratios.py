"""Hazard ratios on the test patients, from small Cox models that are stratified by site.

There are three: of the risk group; of the predicted log hazard, whose coefficient is the
calibration slope; and of the image's own risk group beside the covariates.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag

from oncofed.metrics.survival.cox import PartialLikelihood
from oncofed.metrics.survival.follow_up import FollowUp

GROUP, SLOPE, ADJUSTED = 0, 1, 2  # the places of the coefficients; the covariates' follow
_MOST_STEPS, _LONGEST_STEP, _TOLERANCE = 12, 1.5, 1e-3
_PENALTY = 1e-4  # only keeps the steps finite where a category has no event
_LARGEST_ERROR = 3  # of a log ratio. With more, the patients tell nothing of it.


def hazard_terms(
    kept: FollowUp, of_image: FollowUp | None, covariates: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """Returns one site's gradient as a first row, and its information matrix below that.

    of_image: the predictions of the image alone, if there are covariates (examples, inputs).
    """
    patients, first = kept.by_patient()
    designs = [patients.is_high[:, None], patients.log_hazards[:, None]]
    if of_image:
        designs.append(np.column_stack([of_image.by_patient()[0].is_high, covariates[first]]))
    gradients, informations = [], []
    for design, of_design in zip(designs, np.split(coefficients, [SLOPE, ADJUSTED]), strict=False):
        ones, log_hazards = np.ones(len(first)), design @ of_design
        likelihood = PartialLikelihood(patients.times, patients.events, ones, log_hazards)
        gradients.append(likelihood.gradient(design))
        informations.append(likelihood.information(design))
    return np.vstack([np.concatenate(gradients), block_diag(*informations)])


def n_coefficients(n_covariate_inputs: int) -> int:
    return ADJUSTED + (1 + n_covariate_inputs) * bool(n_covariate_inputs)


def fitted(
    terms_at: Callable[[np.ndarray], np.ndarray], is_free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the coefficients and their covariance, by Newton's method.

    terms_at: gives the total of `hazard_terms`. is_free: the others stay at zero.
    """
    coefficients, free = np.zeros(len(is_free)), np.ix_(is_free, is_free)
    covariance = np.zeros((len(is_free),) * 2)
    for _ in range(_MOST_STEPS):
        terms = terms_at(coefficients)
        covariance[free] = np.linalg.inv(terms[1:][free] + _PENALTY * np.eye(is_free.sum()))
        step = covariance @ (terms[0] - _PENALTY * coefficients)
        coefficients = coefficients + step / max(1, abs(step).max() / _LONGEST_STEP)
        if abs(step).max() < _TOLERANCE:
            break
    return coefficients, covariance


def estimate_of(
    contrast: np.ndarray, coefficients: np.ndarray, covariance: np.ndarray
) -> tuple[float, float] | None:
    """Returns a weighted sum of the coefficients with its standard error, if it can be told."""
    error = float(max(contrast @ covariance @ contrast, 0)) ** 0.5
    return (float(contrast @ coefficients), error) if 0 < error < _LARGEST_ERROR else None

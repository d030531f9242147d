"""The calibration slope and intercept of test predictions (Cox, 1958)."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, stdtrit

from oncofed.metrics.intervals import FEWEST_PATIENTS, patients_in
from oncofed.metrics.records import CalibrationLine, Measured
from oncofed.metrics.scores import Predictions, logits_in

_UNDEFINED = Measured(value=None, interval=None)


def calibration_line(predictions: Predictions) -> CalibrationLine:
    """Regresses the labels on the logits. Classes that do not overlap have no finite slope."""
    logits = logits_in(predictions.probabilities)
    others, cancers = (logits[predictions.labels == label] for label in (0, 1))
    if not (len(others) and len(cancers)):
        return CalibrationLine(slope=_UNDEFINED, intercept=_UNDEFINED)
    ones = np.ones_like(logits)
    slope = _UNDEFINED
    if others.max() > cancers.min() and cancers.max() > others.min():
        slope = _first_coefficient(predictions, np.column_stack([logits, ones]), 0 * ones)
    return CalibrationLine(
        slope=slope, intercept=_first_coefficient(predictions, ones[:, None], logits)
    )


def _first_coefficient(
    predictions: Predictions, inputs: np.ndarray, offset: np.ndarray
) -> Measured:
    """Fits a logistic regression, and returns its first coefficient with an interval.

    The variance is the model's, or the patients' own if that is larger.
    """
    labels = predictions.labels

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        z = inputs @ coefficients + offset
        return np.logaddexp(0, z * (1 - 2 * labels)).sum(), (expit(z) - labels) @ inputs

    coefficients = minimize(loss, np.zeros(inputs.shape[1]), jac=True, tol=1e-8).x
    value, patients = float(coefficients[0]), min(patients_in(predictions)[1:3])
    if patients < FEWEST_PATIENTS:
        return Measured(value=value, interval=None)
    fitted = expit(inputs @ coefficients + offset)
    covariance = np.linalg.pinv(inputs.T * (fitted * (1 - fitted)) @ inputs)
    # The sandwich estimate: how far each patient's images, together, pull the coefficient.
    patient_of = np.unique(predictions.groups, return_inverse=True)[1]
    influence = np.bincount(patient_of, (labels - fitted) * (inputs @ covariance[0]))
    error = np.sqrt(max(covariance[0, 0], influence @ influence * patients / (patients - 1)))
    half_width = error * stdtrit(patients - 1, 0.975)
    return Measured(value=value, interval=(value - half_width, value + half_width))

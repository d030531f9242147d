"""Paired tests of two models on the same images, which allow for several images a patient."""

import numpy as np
from scipy.special import stdtr

from oncofed.metrics.heterogeneity import CLASSES_READ, terms_of
from oncofed.metrics.intervals import FEWEST_PATIENTS
from oncofed.metrics.scores import Predictions


def paired_p(score: str, one: Predictions, other: Predictions) -> float | None:
    """Returns the two-sided p-value for no difference in the AUC, sensitivity or specificity."""
    if one.classes:  # whose macro scores have paired intervals only
        return None
    classes, patient_of = CLASSES_READ[score], np.unique(one.groups, return_inverse=True)[1]
    patients = [patient_of[one.labels == label] for label in classes]
    if (fewest := min(len(np.unique(of_class)) for of_class in patients)) < FEWEST_PATIENTS:
        return None
    gaps = [terms_of(score, one, label) - terms_of(score, other, label) for label in classes]
    if score != "auc":
        return _sign_flips(np.bincount(patients[0], gaps[0]).astype(int))
    # DeLong's test, with each patient's terms added up first (Obuchowski, 1997).
    influence = np.zeros(patient_of.max() + 1)
    for of_class, gap in zip(patients, gaps, strict=True):
        count = len(np.unique(of_class))
        scale = np.sqrt(count / (count - 1)) / len(gap)
        influence += scale * np.bincount(of_class, gap - gap.mean(), len(influence))
    error = max(np.sqrt(influence @ influence), 1e-12)
    return float(2 * stdtr(fewest - 1, -abs(gaps[0].mean()) / error))


def _sign_flips(gains: np.ndarray) -> float:
    """Returns the exact p-value, if each patient's gain in right calls could as well be a loss.

    With one image a patient, this is McNemar's exact test.
    """
    chances = np.ones(1)  # of each total of the gains that count as positive
    for size in abs(gains[gains != 0]):
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    totals = 2 * np.arange(len(chances)) - abs(gains).sum()
    return min(1.0, float(chances[abs(totals) >= abs(gains.sum())].sum()))

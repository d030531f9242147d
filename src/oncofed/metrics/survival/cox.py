"""Cox's partial likelihood at one site, with Breslow's handling of tied times.

Cox, 1972, "Regression Models and Life-Tables". A patient is only ever set against those of the same
site who were still at risk. So a model that is stratified by site has the sum of the sites' terms.
"""

import numpy as np


class PartialLikelihood:
    """One site's log likelihood at given log hazards, and its derivatives in the coefficients."""

    def __init__(
        self, times: np.ndarray, events: np.ndarray, weights: np.ndarray, log_hazards: np.ndarray
    ) -> None:
        centred = log_hazards - log_hazards.max(initial=-np.inf)
        self._hazards = weights * np.exp(centred.clip(-600))
        self._order = np.argsort(-times, kind="stable")  # so that each risk set is a prefix
        # For each example: the last place in that order of anyone who was still at risk.
        self._last = np.searchsorted(-times[self._order], -times, side="right") - 1
        self._at_risk = self._hazards[self._order].cumsum()[self._last]
        self._events = weights * events
        self.value = float(self._events @ (centred - np.log(self._at_risk)))
        steps = np.bincount(self._last, self._events / self._at_risk, len(times))
        self._expected = self._hazards * steps[::-1].cumsum()[::-1][self._last]

    def gradient(self, inputs: np.ndarray) -> np.ndarray:
        """Returns the inputs' sum, weighted by the martingale residuals."""
        return (self._events - self._expected) @ inputs

    def information(self, inputs: np.ndarray) -> np.ndarray:
        """Returns the negative Hessian: each event's risk set's covariance, added up."""
        inputs = inputs - inputs.sum(axis=0, dtype=float) / max(len(inputs), 1)  # for precision
        sums = (self._hazards[:, None] * inputs)[self._order].cumsum(axis=0)
        has_event = self._events > 0
        means = sums[self._last[has_event]] / self._at_risk[has_event, None]
        return (inputs.T * self._expected) @ inputs - (means.T * self._events[has_event]) @ means

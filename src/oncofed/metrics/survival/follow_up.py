"""Predicted risks beside what happened: the input of every score of survival."""

from dataclasses import dataclass, fields, replace

import numpy as np

from oncofed.metrics.scores import Predictions

_TINY = 1e-12


@dataclass(frozen=True)
class FollowUp:
    """Each example's outcome, and one model's prediction of it."""

    times: np.ndarray
    events: np.ndarray  # 1 if the event ended that time, and 0 if the patient was censored
    risks: np.ndarray  # of the event by the horizon
    is_high: np.ndarray  # 1 in the group at high risk
    groups: np.ndarray  # patients, joined with their copies
    sites: np.ndarray

    @classmethod
    def of(cls, predictions: Predictions, times: np.ndarray) -> "FollowUp":
        calls = predictions.probabilities, predictions.predicted
        return cls(times, predictions.labels, *calls, predictions.groups, predictions.sites)

    def only(self, rows: np.ndarray) -> "FollowUp":
        return FollowUp(*(getattr(self, field.name)[rows] for field in fields(self)))

    def without_a_model(self) -> "FollowUp":
        """Gives everyone the risk that a log hazard of zero stands for."""
        return replace(self, risks=risk_of(np.zeros(len(self.risks))))

    @property
    def log_hazards(self) -> np.ndarray:
        """The logarithm of each one's cumulative hazard, on which a Cox model is linear."""
        return np.log(-np.log1p(-self.risks.clip(_TINY, 1 - _TINY)))

    def by_patient(self) -> tuple["FollowUp", np.ndarray]:
        """Gives each patient the mean risk of their images, and the commoner risk group.

        It also returns the row of each one's first image. Images that differ in their follow-up
        stay apart.
        """
        keys = np.column_stack([self.groups, self.times, self.events])
        _, first, places, sizes = np.unique(
            keys, axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        risks, high = (np.bincount(places.ravel(), v) / sizes for v in (self.risks, self.is_high))
        one = self.only(first)
        is_high = (high >= 0.5).astype(int)
        return FollowUp(one.times, one.events, risks, is_high, one.groups, one.sites), first


def risk_of(log_hazards: np.ndarray) -> np.ndarray:
    """Returns the chance of an event, given the logarithm of the cumulative hazard."""
    return -np.expm1(-np.exp(np.clip(log_hazards, -700, 700)))

"""Ordered classes, such as grades: named classes whose means lie evenly along one direction."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from oncofed.base.wording import listed
from oncofed.data.outcome import Outcome
from oncofed.metrics.decision import Decision
from oncofed.metrics.settings import DecisionSettings
from oncofed.targets.classes import Classes, ClassesValidation

if TYPE_CHECKING:
    from oncofed.algorithms.heads.contract import HeadSolver

# The curve's variance, over the labels'. Chosen on the grades and stages of TCGA's kidneys.
_WIDENING = 3
_FURTHEST = 3  # standard deviations, so that a rare end can still be called


class Ordered(Classes):
    """The target of a study whose classes are steps on a scale, from the lowest up."""

    @staticmethod
    def suits(classes: Sequence[str], outcome: Outcome) -> bool:
        return bool(classes) and outcome.is_ordered

    @property
    def question(self) -> str:
        return f"place on the scale {listed(self.classes)}{self._of_column}"

    def head_solver(self, n_covariates: int = 0) -> "HeadSolver":
        from oncofed.algorithms.heads.discriminant import TrendSolver

        return TrendSolver(self.n_outputs, n_covariates)

    def validation(self, total: Mapping[str, np.ndarray]) -> "OrderedValidation":
        return OrderedValidation(**vars(super().validation(total)))


class OrderedValidation(ClassesValidation):
    def decision(
        self,
        settings: DecisionSettings,
        training: np.ndarray,
        *,
        is_prior_free: bool,
        is_personal: bool = False,
    ) -> tuple[Decision, None]:
        """Raises the thresholds towards the ends of the scale, by a normal curve.

        The likeliest class is seldom an end, and dividing by its share alone would call an end far
        too often. Kappa is highest in between, where the calls vary about as much as the labels.
        """
        decision, _ = super().decision(
            settings, training, is_prior_free=is_prior_free, is_personal=is_personal
        )
        if settings.threshold == "half":
            return decision, None
        steps, sizes = np.arange(len(training)), training.clip(0.5)
        squares = (steps - np.average(steps, weights=sizes)) ** 2
        z_squared = (squares / np.average(squares, weights=sizes)).clip(0, _FURTHEST**2)
        thresholds = np.array(decision.thresholds) * np.exp(z_squared / 2 / _WIDENING)
        return replace(decision, thresholds=tuple((thresholds / thresholds.sum()).tolist())), None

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
        """Divides each probability by only the square root of its class's share.

        The likeliest class is seldom an end of the scale, and the whole share would call a rare end
        far too often. Either lowers kappa.
        """
        decision, _ = super().decision(
            settings, training, is_prior_free=is_prior_free, is_personal=is_personal
        )
        if settings.threshold == "half":
            return decision, None
        thresholds = np.array(decision.thresholds) / training.clip(0.5) ** 0.5
        return replace(decision, thresholds=tuple((thresholds / thresholds.sum()).tolist())), None

"""Survival: a Cox model's log hazard ratio, which gives a risk by the horizon and a risk group."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oncofed.base.wording import counted
from oncofed.data.outcome import Outcome
from oncofed.data.survival.horizon import in_words
from oncofed.metrics.decision import Decision
from oncofed.metrics.survival.follow_up import risk_of
from oncofed.targets.binary import Binary

if TYPE_CHECKING:
    from torch import Tensor

    from oncofed.algorithms.heads.contract import HeadSolver

RISK_GROUPS = ("low", "high")


class HazardDecision(Decision):
    """Its shift is the log of the baseline's cumulative hazard, and its threshold is a risk."""

    @classmethod
    def of(cls, baseline: float) -> "HazardDecision":
        """Puts a patient at high risk whose log hazard ratio is at least zero, the average."""
        shift = float(np.log(baseline))
        return cls(shift=shift, threshold=float(risk_of(np.array(shift))))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return risk_of(self.scale * np.asarray(logits, np.float64) + self.shift)


class Survival(Binary):
    """The target of a study of the time to an event. A label says whether the event was seen.

    Like a yes-or-no outcome, it has one output and one threshold. Its fit and its scores read each
    patient's time too, and are in `runs/survival/`.
    """

    @staticmethod
    def suits(classes: Sequence[str], outcome: Outcome) -> bool:
        return bool(outcome.time)

    @property
    def horizon_in_words(self) -> str:
        return in_words(self.outcome.horizon, self.outcome.time)

    @property
    def outcome_in_words(self) -> str:
        return f"a high risk of {self.outcome.name}"

    @property
    def label_phrases(self) -> list[str]:
        return ["without the event", "with the event"]

    @property
    def question(self) -> str:
        return (
            f"survival, as the time ({self.outcome.time}) to an event ({self.outcome.name}), with "
            f"the risk stated by {self.horizon_in_words}"
        )

    def head_solver(self, n_covariates: int = 0) -> "HeadSolver":
        from oncofed.algorithms.heads.cox import CoxSolver

        return CoxSolver(2, n_covariates)

    def decided(self, decision: Decision) -> Decision:
        return HazardDecision(**vars(decision))

    def decide_in_graph(self, outputs: "Tensor", decision: Decision) -> tuple["Tensor", "Tensor"]:
        hazard = (decision.scale * (outputs[:, 1] - outputs[:, 0]) + decision.shift).exp()
        risk = 1 - (-hazard).exp()
        return risk, (risk >= decision.threshold).long()

    @property
    def graph_notes(self) -> list[str]:
        return [
            f"Its probability is the risk of {self.outcome.name} by {self.horizon_in_words}. Its "
            "call is 1 for the group at high risk."
        ]

    def prediction_fields(self, probabilities: np.ndarray, call: int) -> dict[str, Any]:
        named = {"risk": float(probabilities), "risk_group": RISK_GROUPS[call]}
        return super().prediction_fields(probabilities, call) | named

    @property
    def score_columns(self) -> list[str]:
        return ["risk", "risk_group"]

    def calls_in_words(self, calls: Sequence[str | int], noun: str) -> str:
        return (
            f"{calls.count(1):,} of {counted(len(calls), noun)} have a high risk of "
            f"{self.outcome.name} within {self.horizon_in_words}"
        )

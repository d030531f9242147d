"""A yes-or-no outcome, such as cancer: one logit, one probability, and one threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from oncofed.base.wording import counted
from oncofed.data.outcome import Outcome
from oncofed.metrics.decision import LOOSE, TIGHT, Decision, decide
from oncofed.metrics.histogram import CENTRES, expected_auc
from oncofed.metrics.records import ValidationScores
from oncofed.metrics.scores import Predictions, as_numbers, from_confusion, from_ranks, ratio
from oncofed.metrics.settings import DecisionSettings
from oncofed.targets.contract import Summarise, Target

if TYPE_CHECKING:
    from torch import Tensor

    from oncofed.algorithms.heads.contract import HeadSolver


class Binary(Target):
    """The target of a study that tells cancer, or another finding, from everything else."""

    has_threshold = True

    @staticmethod
    def suits(classes: Sequence[str], outcome: Outcome) -> bool:
        return not classes

    @property
    def outcome_in_words(self) -> str:
        return self.label_names[1]

    @property
    def stored_labels(self) -> Sequence[int]:
        return 0, 1

    @property
    def label_phrases(self) -> list[str]:
        return [f"without {self.outcome_in_words}", f"with {self.outcome_in_words}"]

    @property
    def question(self) -> str:
        return f"{self.outcome_in_words} or not"

    def head_solver(self, n_covariates: int = 0) -> "HeadSolver":
        from oncofed.algorithms.heads.ridge import RidgeSolver

        return RidgeSolver(2, n_covariates)

    def logits(self, inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """Returns one logit for each example: cancer's output less the other's."""
        return (inputs * (weight[1] - weight[0])).sum(axis=1) + bias[1] - bias[0]

    def one_vs_rest(
        self, summarise: Summarise, logits: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        return summarise(logits, labels)

    def one_vs_rest_counts(self, counts: np.ndarray) -> np.ndarray:
        return counts

    def validation_sums(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        return {"losses": np.logaddexp(0, logits * (1 - 2 * labels)).sum() + 0 * logits.sum()}

    def validation(self, total: Mapping[str, np.ndarray]) -> "BinaryValidation":
        return BinaryValidation(total["histograms"], total["balanced"], float(total["losses"]))

    def stored_thresholds(self, decision: Decision) -> dict[str, Any]:
        return {"threshold": decision.threshold}

    def decide_in_graph(self, outputs: "Tensor", decision: Decision) -> tuple["Tensor", "Tensor"]:
        probability = (decision.scale * (outputs[:, 1] - outputs[:, 0]) + decision.shift).sigmoid()
        return probability, (probability >= decision.threshold).long()

    def prediction_fields(self, probabilities: np.ndarray, call: int) -> dict[str, Any]:
        return {"probability": float(probabilities), "predicted": call}

    def calls_in_words(self, calls: Sequence[str | int], noun: str) -> str:
        return f"{calls.count(1):,} of {counted(len(calls), noun)} called {self.outcome_in_words}"

    def probability_columns(self, probabilities: np.ndarray) -> dict[str, list[float]]:
        return {"probability": probabilities.tolist()}

    def explained_labels(self, calls: np.ndarray) -> np.ndarray:
        return np.ones_like(calls)

    def by_patient(self, predictions: Predictions, rows: Sequence[Sequence[int]]) -> Predictions:
        """Gives a patient cancer if any image has it, and the probability of the worst image."""
        worst = [max(images, key=predictions.probabilities.__getitem__) for images in rows]
        labels = [predictions.labels[list(images)].max() for images in rows]
        return replace(predictions.only(np.array(worst)), labels=np.array(labels))

    def most_confident(self, cases: Sequence[tuple[int, int, float]]) -> list[list[int]]:
        places = sorted(range(len(cases)), key=lambda n: cases[n][2] * (-1) ** cases[n][1])
        outcomes = (1, 1), (1, 0), (0, 0), (0, 1)
        return [[n for n in places if cases[n][:2] == outcome] for outcome in outcomes]


@dataclass(frozen=True)
class BinaryValidation:
    """One head's validation, as histograms of its logits without and with cancer."""

    counts: np.ndarray  # (2, BINS)
    balanced: np.ndarray  # weighted so that a site's appearance says nothing of the label
    loss: float  # summed
    prior_std: tuple[float, float] = LOOSE  # of its calibration's scale and shift

    @property
    def sizes(self) -> np.ndarray:
        return self.counts.sum(axis=1)

    @property
    def selection_score(self) -> float | None:
        within_sites = expected_auc(self.counts, self.balanced)
        return expected_auc(self.counts) if within_sites is None else within_sites

    def decision(
        self,
        settings: DecisionSettings,
        training: np.ndarray,
        *,
        is_prior_free: bool,
        is_personal: bool = False,
    ) -> tuple[Decision, str | None]:
        others, cancers = training.clip(1)
        odds = float(cancers / others)
        return decide(
            self.counts,
            settings,
            neutral_logit=0.0 if is_prior_free else float(np.log(odds)),
            prior_odds=odds,
            prior_std=TIGHT if is_personal else self.prior_std,
        )

    def scores(self, decision: Decision) -> ValidationScores:
        called = decision.calls(CENTRES) == 1
        (tn, fn), (fp, tp) = self.counts[:, ~called].sum(axis=1), self.counts[:, called].sum(axis=1)
        scores = from_ranks(*self.counts[:, ::-1]) | from_confusion(tn, fp, fn, tp)
        scores["loss"] = ratio(np.array(self.loss), self.counts.sum())
        return ValidationScores(**as_numbers(scores), selection_score=self.selection_score)

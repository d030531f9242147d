"""Named classes, such as subtypes: a logit for each, and macro scores of each against the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import log_softmax, logsumexp

from oncofed.base.grouping import gather
from oncofed.base.wording import listed
from oncofed.data.outcome import Outcome
from oncofed.metrics.decision import Decision
from oncofed.metrics.histogram import expected_auc
from oncofed.metrics.records import ValidationScores
from oncofed.metrics.scores import (
    Predictions,
    as_numbers,
    as_two_sizes,
    confusion_matrix,
    from_confusion,
    from_ranks,
    over_classes,
    ratio,
)
from oncofed.metrics.settings import DecisionSettings
from oncofed.targets.contract import Summarise, Target

if TYPE_CHECKING:
    from torch import Tensor

    from oncofed.algorithms.heads.contract import HeadSolver

OF_CLASS = "probability_"  # with a class's name, the name of its column
SCALES = 2 ** np.linspace(-3, 3, 25)  # of the logits, which calibration chooses from
_UNSCALED = len(SCALES) // 2
_LOOSE, _TIGHT = 0.7, 0.25  # the prior standard deviation of the scale's logarithm


class Classes(Target):
    """The target of a study that tells several named classes apart."""

    has_threshold = False
    outcome_in_words = "the class"

    @staticmethod
    def suits(classes: Sequence[str], outcome: Outcome) -> bool:
        return bool(classes)

    @property
    def _of_column(self) -> str:
        return f", by the column {self.outcome.column}" if self.outcome.column else ""

    @property
    def stored_labels(self) -> Sequence[str]:
        return self.classes

    @property
    def label_phrases(self) -> list[str]:
        return [f"of {name}" for name in self.classes]

    @property
    def question(self) -> str:
        return f"tell apart {listed(self.classes)}{self._of_column}"

    def head_solver(self, n_covariates: int = 0) -> "HeadSolver":
        from oncofed.algorithms.heads.discriminant import DiscriminantSolver

        return DiscriminantSolver(self.n_outputs, n_covariates)

    def logits(self, inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        return np.column_stack([(inputs * row).sum(axis=1) for row in weight]) + bias

    def one_vs_rest(
        self, summarise: Summarise, logits: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Summarises each class's log odds against all other classes."""
        return np.stack(
            [
                summarise(column - logsumexp(np.delete(logits, label, 1), 1), (labels == label) * 1)
                for label, column in enumerate(logits.T)
            ]
        )

    def one_vs_rest_counts(self, counts: np.ndarray) -> np.ndarray:
        return np.column_stack([counts.sum() - counts, counts])

    def validation_sums(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the confusion matrix, and each class's cross-entropy as (classes, SCALES)."""
        losses = np.zeros((self.n_outputs, len(SCALES)))
        if len(labels):
            scaled = log_softmax(SCALES[:, None, None] * logits, axis=2)
            losses = -np.einsum("sic,ic->cs", scaled, np.eye(self.n_outputs)[labels])
        calls = np.nan_to_num(logits).argmax(axis=1)
        return {
            "losses": losses,
            "confusion": confusion_matrix(labels, calls, self.n_outputs) * 1.0,
        }

    def validation(self, total: Mapping[str, np.ndarray]) -> "ClassesValidation":
        return ClassesValidation(
            total["histograms"], total["balanced"], total["losses"], total["confusion"]
        )

    def stored_thresholds(self, decision: Decision) -> dict[str, Any]:
        by_class = dict(zip(self.classes, decision.thresholds, strict=True))
        return {"threshold": None, "thresholds": by_class}

    def decide_in_graph(self, outputs: "Tensor", decision: Decision) -> tuple["Tensor", "Tensor"]:
        probabilities = (decision.scale * outputs + outputs.new_tensor(decision.shifts)).softmax(1)
        return probabilities, (probabilities / outputs.new_tensor(decision.thresholds)).argmax(1)

    @property
    def graph_notes(self) -> list[str]:
        order = ", ".join(self.classes)
        return [f"Its probabilities are in the order {order}. Its call is a place in that, from 0."]

    def prediction_fields(self, probabilities: np.ndarray, call: int) -> dict[str, Any]:
        return {
            "probability": float(probabilities[call]),
            "predicted": self.classes[call],
            "probabilities": dict(zip(self.classes, probabilities.tolist(), strict=True)),
        }

    def calls_in_words(self, calls: Sequence[str | int], noun: str) -> str:
        return f"Called {listed(f'{calls.count(name):,} {name}' for name in self.classes)}"

    def probability_columns(self, probabilities: np.ndarray) -> dict[str, list[float]]:
        columns = zip(self.classes, probabilities.T.tolist(), strict=True)
        return {OF_CLASS + name: column for name, column in columns}

    def explained_labels(self, calls: np.ndarray) -> np.ndarray:
        return calls

    def by_patient(self, predictions: Predictions, rows: Sequence[Sequence[int]]) -> Predictions:
        """Gives a patient the mean probabilities, and the commonest label and call."""
        one_hot = np.eye(self.n_outputs)

        def means(columns: np.ndarray) -> np.ndarray:
            by_patient = [columns[list(images)].mean(axis=0) for images in rows]
            return np.array(by_patient).reshape(-1, self.n_outputs)

        first = [min(images, key=predictions.groups.__getitem__) for images in rows]
        probabilities = means(predictions.probabilities)
        return replace(
            predictions.only(np.array(first, int)),
            labels=means(one_hot[predictions.labels]).argmax(axis=1),
            probabilities=probabilities,
            predicted=(means(one_hot[predictions.predicted]) + 1e-9 * probabilities).argmax(axis=1),
        )

    def most_confident(self, cases: Sequence[tuple[int, int, float]]) -> list[list[int]]:
        def outcome(place: int) -> tuple[int, bool]:
            label, call, _ = cases[place]
            return label, label != call

        places = sorted(range(len(cases)), key=lambda n: (outcome(n), -cases[n][2]))
        return list(gather(places, outcome).values())


@dataclass(frozen=True)
class ClassesValidation:
    """One head's validation on named classes. Its calls are by the logits before calibration."""

    counts: np.ndarray  # (classes, 2, BINS), as is the next
    balanced: np.ndarray
    losses: np.ndarray  # (classes, SCALES)
    confusion: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return as_two_sizes(self.confusion.sum(axis=1))

    @property
    def selection_score(self) -> float | None:
        for weighted in (self.balanced, self.counts):
            aucs = map(expected_auc, self.counts, weighted)
            if defined := [auc for auc in aucs if auc is not None]:
                return float(np.mean(defined))
        return None

    def decision(
        self,
        settings: DecisionSettings,
        training: np.ndarray,
        *,
        is_prior_free: bool,
        is_personal: bool = False,
    ) -> tuple[Decision, None]:
        """Applies temperature scaling (Guo et al., 2017), and then the shares in training."""
        sizes, even = self.confusion.sum(axis=1), np.full(len(training), 1 / len(training))
        shares = training.clip(0.5) / training.clip(0.5).sum()
        scale, shifts, priors = 1.0, np.zeros(len(shares)), even if is_prior_free else shares
        if settings.calibrate:
            # For prior-free logits each class counts alike, but no more than its images can tell.
            weights = 1 / sizes.clip(1) if is_prior_free else np.ones(len(sizes))
            weights *= (weights @ sizes) / max(weights**2 @ sizes, 1e-12)
            z_scores = np.log(SCALES) / (_TIGHT if is_personal else _LOOSE)
            scale = SCALES[(weights @ self.losses + z_scores**2 / 2).argmin()]
            shifts, priors = np.log(shares) * is_prior_free, shares
        thresholds = even if settings.threshold == "half" else priors
        return Decision(
            float(scale), shifts=tuple(shifts.tolist()), thresholds=tuple(thresholds.tolist())
        ), None

    def scores(self, decision: Decision) -> ValidationScores:
        tp, sizes, called = self.confusion.diagonal(), self.confusion.sum(1), self.confusion.sum(0)
        by_class = from_ranks(*np.moveaxis(self.counts[..., ::-1], 1, 0))
        by_class |= from_confusion(sizes.sum() - sizes - called + tp, called - tp, sizes - tp, tp)
        loss = ratio(self.losses[:, _UNSCALED].sum(), sizes.sum())
        scores = as_numbers(over_classes(by_class, sizes) | {"loss": loss})
        return ValidationScores(**scores, selection_score=self.selection_score)

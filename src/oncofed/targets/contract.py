"""What a target is: all that depends on the kind of outcome that a model predicts.

Reports and finished runs use targets too, so none imports torch until its solver is asked for.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from oncofed.data.outcome import UNNAMED, Outcome, label_names
from oncofed.metrics.decision import Decision
from oncofed.metrics.histogram import histogram
from oncofed.metrics.records import ValidationScores
from oncofed.metrics.scores import Predictions
from oncofed.metrics.settings import DecisionSettings

if TYPE_CHECKING:
    from torch import Tensor

    from oncofed.algorithms.heads.contract import HeadSolver

# Summarises the logits of a yes-or-no question, given with their labels of 0 and 1.
Summarise = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Validation(Protocol):
    """How one head did on the validation images of all sites."""

    @property
    def sizes(self) -> np.ndarray:
        """The numbers of images on either side of its AUC."""

    @property
    def selection_score(self) -> float | None:
        """The smoothed AUC that rounds and heads are chosen by, within sites where possible."""

    def decision(
        self,
        settings: DecisionSettings,
        training: np.ndarray,
        *,
        is_prior_free: bool,
        is_personal: bool = False,
    ) -> tuple[Decision, str | None]:
        """Returns the calibration and the threshold, and a warning if validation fell short.

        training: each class's training images. is_prior_free: the logits take the classes to be
        equally common. is_personal: the head was fitted to one site, and needs little calibration.
        """

    def scores(self, decision: Decision) -> ValidationScores:
        """Scores the head under that decision."""


@dataclass(frozen=True)
class Target(ABC):
    """The kind of outcome that a model predicts, with its labels, head and validation."""

    classes: tuple[str, ...]  # as studies, models and results store them
    outcome: Outcome = UNNAMED

    # Whether a call is one probability against one threshold, which validation chooses.
    has_threshold: ClassVar[bool]

    @staticmethod
    @abstractmethod
    def suits(classes: Sequence[str], outcome: Outcome) -> bool:
        """Says whether an outcome with these named classes is of this kind."""

    # Labels and words

    @property
    def label_names(self) -> tuple[str, ...]:
        """The name of each label, from label 0 on."""
        return label_names(self.classes, self.outcome)

    @property
    @abstractmethod
    def outcome_in_words(self) -> str:
        """Completes "telling ... by a site's look"."""

    @property
    @abstractmethod
    def stored_labels(self) -> Sequence[str | int]:
        """What a table holds for each label."""

    @property
    @abstractmethod
    def label_phrases(self) -> list[str]:
        """The words that follow "images" for each label, such as "with cancer"."""

    @property
    @abstractmethod
    def question(self) -> str:
        """What a study of it asks, as a site's officer reads it."""

    @property
    def n_outputs(self) -> int:
        return len(self.label_names)

    # The head

    @abstractmethod
    def head_solver(self, n_covariates: int = 0) -> "HeadSolver":
        """Returns the solver of the closed-form head."""

    @abstractmethod
    def logits(self, inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """Applies a head that has a row for each label to (examples, inputs).

        Each example is summed by itself, so that no output depends on its neighbours.
        """

    @property
    def no_logits(self) -> np.ndarray:
        """The logits of no example."""
        return self.logits(
            np.zeros((0, 1)), np.zeros((self.n_outputs, 1)), np.zeros(self.n_outputs)
        )

    # Validation

    @abstractmethod
    def one_vs_rest(
        self, summarise: Summarise, logits: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Summarises each yes-or-no question that the outcome holds."""

    @abstractmethod
    def one_vs_rest_counts(self, counts: np.ndarray) -> np.ndarray:
        """Turns each label's count into the counts on either side of each of those questions."""

    @abstractmethod
    def validation_sums(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Returns what a site adds up for one head, besides histograms.

        A logit that is not finite must show in the result.
        """

    @abstractmethod
    def validation(self, total: Mapping[str, np.ndarray]) -> Validation:
        """Reads one head's total: its `validation_sums`, "histograms" and "balanced" ones."""

    def validation_of(self, logits: np.ndarray, labels: np.ndarray) -> Validation:
        """Validates logits that are all at hand, as those of one site are."""
        histograms = self.one_vs_rest(histogram, logits, labels)
        unweighted = {"histograms": histograms, "balanced": histograms}
        return self.validation(self.validation_sums(logits, labels) | unweighted)

    def no_validation(self) -> Validation:
        """Returns the validation of no image."""
        return self.validation_of(self.no_logits, np.zeros(0, int))

    # Predictions

    def decided(self, decision: Decision) -> Decision:
        """Returns what turns this kind's logits into probabilities, by a stored decision."""
        return decision

    @property
    def score_columns(self) -> list[str]:
        """The columns that hold a prediction, in the table that `predict` writes."""
        return [*self.probability_columns(self.no_logits), "predicted"]

    @abstractmethod
    def stored_thresholds(self, decision: Decision) -> dict[str, Any]:
        """Returns the fields of a model's results that hold its thresholds."""

    @abstractmethod
    def decide_in_graph(self, outputs: "Tensor", decision: Decision) -> tuple["Tensor", "Tensor"]:
        """Turns the head's outputs into probabilities and calls, in steps that ONNX can hold."""

    @property
    def graph_notes(self) -> list[str]:
        """What the user of an ONNX graph must know to read those."""
        return []

    @abstractmethod
    def prediction_fields(self, probabilities: np.ndarray, call: int) -> dict[str, Any]:
        """Returns the fields of a `Prediction`, from one example's probabilities and call."""

    @abstractmethod
    def calls_in_words(self, calls: Sequence[str | int], noun: str) -> str:
        """Sums up many examples' calls, which are given as a table stores them."""

    @abstractmethod
    def probability_columns(self, probabilities: np.ndarray) -> dict[str, list[float]]:
        """Returns the probabilities under their column names in a table."""

    @abstractmethod
    def explained_labels(self, calls: np.ndarray) -> np.ndarray:
        """Returns the label whose probability and heat map stand for each of these calls."""

    @abstractmethod
    def by_patient(self, predictions: Predictions, rows: Sequence[Sequence[int]]) -> Predictions:
        """Makes one prediction of each patient's rows."""

    @abstractmethod
    def most_confident(self, cases: Sequence[tuple[int, int, float]]) -> list[list[int]]:
        """Sorts cases into right and wrong calls of each label, the most confident first.

        cases: each one's label, call, and probability of its explained label. It returns places.
        """

"""Scores a model from the total of the sites' validation histograms."""

from dataclasses import dataclass

import numpy as np

from oncofed.base.tensors import Tensors
from oncofed.metrics.decision import Decision
from oncofed.metrics.histogram import CENTRES, expected_auc
from oncofed.metrics.records import ValidationScores
from oncofed.metrics.scores import as_numbers, from_confusion, from_ranks, ratio


@dataclass(frozen=True)
class Validation:
    counts: np.ndarray  # (2, BINS)
    balanced: np.ndarray  # weighted so that a site's appearance says nothing of the label
    loss: float  # summed

    @property
    def selection_score(self) -> float | None:
        """What rounds and heads are chosen by."""
        within_sites = expected_auc(self.counts, self.balanced)
        return expected_auc(self.counts) if within_sites is None else within_sites

    def scores(self, decision: Decision) -> ValidationScores:
        called = decision.calls(CENTRES) == 1
        (tn, fn), (fp, tp) = self.counts[:, ~called].sum(axis=1), self.counts[:, called].sum(axis=1)
        scores = from_ranks(*self.counts[:, ::-1]) | from_confusion(tn, fp, fn, tp)
        scores["loss"] = ratio(np.array(self.loss), self.counts.sum())
        return ValidationScores(**as_numbers(scores), selection_score=self.selection_score)


def validations_in(total: Tensors) -> list[Validation]:
    """Splits a total into one validation for each head that the sites tried."""
    parts = (total[name].numpy() for name in ("histograms", "balanced", "losses"))
    return [Validation(*head) for head in zip(*parts, strict=True)]

"""Adds up the sites' validation histograms, and scores a model from the total."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from oncofed.metrics.decision import Decision
from oncofed.metrics.histogram import CENTRES, expected_auc
from oncofed.metrics.scores import as_numbers, from_confusion, from_ranks, ratio
from oncofed.tensors import Tensors


@dataclass(frozen=True)
class Validation:
    counts: np.ndarray  # (2, BINS)
    balanced: np.ndarray  # weighted so that a site's look says nothing of the label
    loss: float  # summed

    @property
    def merit(self) -> float | None:
        """What rounds and heads are chosen by."""
        within_sites = expected_auc(self.counts, self.balanced)
        return expected_auc(self.counts) if within_sites is None else within_sites

    def scores(self, decision: Decision) -> dict[str, float | None]:
        called = decision.calls(CENTRES) == 1
        (tn, fn), (fp, tp) = self.counts[:, ~called].sum(axis=1), self.counts[:, called].sum(axis=1)
        scores = from_ranks(*self.counts[:, ::-1]) | from_confusion(tn, fp, fn, tp)
        scores["loss"] = ratio(np.array(self.loss), self.counts.sum())
        return as_numbers(scores) | {"merit": self.merit}


def add_up(
    replies: Iterable[tuple[str, Tensors]], balance: Mapping[str, np.ndarray]
) -> list[Validation]:
    """One total for each head that the sites tried."""
    counts = balanced = losses = np.zeros(())
    for site, reply in replies:
        histograms = reply["histograms"].numpy()
        counts, losses = counts + histograms, losses + reply["losses"].numpy()
        balanced = balanced + histograms * balance[site][:, None]
    return [Validation(*head) for head in zip(counts, balanced, losses, strict=True)]

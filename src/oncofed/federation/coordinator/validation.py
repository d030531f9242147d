"""Scores and calibrates a model from the total of the sites' validation histograms."""

from dataclasses import dataclass

import numpy as np
import torch

from oncofed.algorithms.ridge import Balance
from oncofed.base.tensors import Tensors
from oncofed.federation.coordinator.roster import Roster
from oncofed.metrics.classes import (
    SCALES,
    UNSCALED,
    as_two_sizes,
    decide_between,
    expected_macro_auc,
)
from oncofed.metrics.decision import LOOSE, Decision, decide
from oncofed.metrics.histogram import BINS, CENTRES, bell, expected_auc
from oncofed.metrics.records import ValidationScores
from oncofed.metrics.scores import as_numbers, from_confusion, from_ranks, over_classes, ratio
from oncofed.metrics.settings import DecisionSettings


@dataclass(frozen=True)
class OfCancer:
    counts: np.ndarray  # (2, BINS)
    balanced: np.ndarray  # weighted so that a site's appearance says nothing of the label
    loss: float  # summed
    leeway: tuple[float, float] = LOOSE  # of its calibration

    @property
    def sizes(self) -> np.ndarray:
        """The images on either side of its AUC."""
        return self.counts.sum(axis=1)

    @property
    def selection_score(self) -> float | None:
        """What rounds and heads are chosen by."""
        within_sites = expected_auc(self.counts, self.balanced)
        return expected_auc(self.counts) if within_sites is None else within_sites

    def decision(
        self, settings: DecisionSettings, training: np.ndarray, *, is_prior_free: bool
    ) -> tuple[Decision, str | None]:
        """With any warning. training: each class's images there."""
        others, cancers = training.clip(1)
        odds = float(cancers / others)
        neutral_logit = 0.0 if is_prior_free else float(np.log(odds))
        return decide(
            self.counts, settings, neutral_logit=neutral_logit, prior_odds=odds, leeway=self.leeway
        )

    def scores(self, decision: Decision) -> ValidationScores:
        called = decision.calls(CENTRES) == 1
        (tn, fn), (fp, tp) = self.counts[:, ~called].sum(axis=1), self.counts[:, called].sum(axis=1)
        scores = from_ranks(*self.counts[:, ::-1]) | from_confusion(tn, fp, fn, tp)
        scores["loss"] = ratio(np.array(self.loss), self.counts.sum())
        return ValidationScores(**as_numbers(scores), selection_score=self.selection_score)


@dataclass(frozen=True)
class OfClasses:
    """As `OfCancer`, with macro scores. Its calls are by the logits as they are."""

    counts: np.ndarray  # (classes, 2, BINS), as is the next
    balanced: np.ndarray
    losses: np.ndarray  # (classes, SCALES)
    confusion: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return as_two_sizes(self.confusion.sum(axis=1))

    @property
    def selection_score(self) -> float | None:
        within_sites = expected_macro_auc(self.counts, self.balanced)
        return expected_macro_auc(self.counts) if within_sites is None else within_sites

    def decision(
        self, settings: DecisionSettings, training: np.ndarray, *, is_prior_free: bool
    ) -> tuple[Decision, str | None]:
        sizes = self.confusion.sum(axis=1)
        return decide_between(
            self.losses, sizes, settings, training=training, is_prior_free=is_prior_free
        ), None

    def scores(self, decision: Decision) -> ValidationScores:
        tp, sizes, called = self.confusion.diagonal(), self.confusion.sum(1), self.confusion.sum(0)
        each = from_ranks(*np.moveaxis(self.counts[..., ::-1], 1, 0))
        each |= from_confusion(sizes.sum() - sizes - called + tp, called - tp, sizes - tp, tp)
        loss = ratio(self.losses[:, UNSCALED].sum(), sizes.sum())
        scores = as_numbers(over_classes(each, sizes) | {"loss": loss})
        return ValidationScores(**scores, selection_score=self.selection_score)


Validation = OfCancer | OfClasses


def is_validation_confounded(trainers: Roster) -> bool:
    """Whether withholding has left validation with classes that lie at different sites."""
    disclosed = np.array([member.disclosed_in("validation") for member in trainers.values()])
    has_withheld = any(member.withheld_in("validation").any() for member in trainers.values())
    has_classes = np.count_nonzero(disclosed.sum(axis=0)) > 1
    return bool(has_withheld and has_classes and not Balance.of(disclosed).within_sites)


def validations_in(total: Tensors) -> list[Validation]:
    """Splits a total into one validation for each head that the sites tried."""
    if "moments" in total:
        bells = np.apply_along_axis(_with_moments, -1, total["moments"].numpy())
        total |= {"balanced": torch.from_numpy(bells)}
    names = [name for name in ("histograms", "balanced", "losses", "confusion") if name in total]
    kind = OfClasses if "confusion" in total else OfCancer
    return [kind(*head) for head in zip(*(total[name].numpy() for name in names), strict=True)]


def no_validation(named: int) -> Validation:
    """That of no images. named: how many classes are."""
    if not named:
        return OfCancer(np.zeros((2, BINS)), np.zeros((2, BINS)), 0.0)
    counts = np.zeros((named, 2, BINS))
    return OfClasses(counts, counts, np.zeros((named, len(SCALES))), np.zeros((named, named)))


def _with_moments(moments: np.ndarray) -> np.ndarray:
    """A normal histogram with this weight, sum and sum of squares."""
    if moments[0] <= 0:
        return np.zeros(BINS)
    _, mean, square = moments / moments[0]
    return moments[0] * bell(mean, max(square - mean**2, 0) ** 0.5)

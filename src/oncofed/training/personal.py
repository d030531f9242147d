"""A site's personal head: a mix of the shared head and of one fitted to its own images alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oncofed.algorithms.ridge import STRENGTHS, Balance, Heads, Ridge, moments
from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.metrics.decision import Decision, decide
from oncofed.metrics.histogram import expected_auc, first_unless_beaten, histogram
from oncofed.metrics.settings import DecisionSettings
from oncofed.models.classifier import Classifier
from oncofed.models.names import as_head

Inputs = Callable[[Examples], Iterator[tuple[np.ndarray, Tensor]]]  # as `outputs.head_inputs`
_MIXES = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)  # the shared head's share
_LEAST_USUAL = 0.3
_SHARED_IS_WORTH = 8  # patients of the site's rarer class


@dataclass(frozen=True)
class PersonalHead:
    tensors: Tensors
    decision: Decision
    shared_share: float
    warning: str | None  # on its threshold


def personal_head(
    model: Classifier,
    inputs_of: Inputs,
    training: Examples,
    trials: Sequence[tuple[Examples, Examples]],
    settings: DecisionSettings,
    strength: float | None,
) -> PersonalHead:
    """Fits it to `training`, which has both classes.

    trials: pairs of images to fit to, and others that the model has never seen. Those others
    choose the penalty, the mix, the calibration and the threshold.
    """
    strengths = [strength] if strength else STRENGTHS
    final = _candidates(model, inputs_of, training, strengths)
    columns = [np.zeros((len(strengths) + 1, 0))]
    for fitted, held_out in trials:
        heads = final if fitted is training else _candidates(model, inputs_of, fitted, strengths)
        columns += [heads.logits(batch).numpy() for _, batch in inputs_of(held_out)]
    *own, shared = np.hstack(columns)
    labels = np.concatenate([np.zeros(0, int), *(held_out.labels for _, held_out in trials)])

    def best_of(logits: Sequence[np.ndarray]) -> int:
        aucs = [expected_auc(histogram(row, labels)) for row in logits]
        return first_unless_beaten(aucs, np.bincount(labels, minlength=2))

    penalty, mixes = best_of(own), _by_preference(training)
    mixed = [mix * shared + (1 - mix) * own[penalty] for mix in mixes]
    mix, logits = mixes[chosen := best_of(mixed)], mixed[chosen]
    others, cancers = np.bincount(training.labels)
    decision, warning = decide(
        histogram(logits, labels),
        settings,
        neutral_logit=0.0,
        prior_odds=cancers / others,
        is_personal=True,
    )
    parts = (mix * part[-1] + (1 - mix) * part[penalty] for part in (final.weights, final.biases))
    return PersonalHead(as_head(*parts), decision, mix, warning)


def _candidates(
    model: Classifier, inputs_of: Inputs, examples: Examples, strengths: Sequence[float]
) -> Heads:
    """The images' own head at each strength, and last the shared one, centred on their classes."""
    sums = moments(inputs_of(examples), model.head.in_features)
    counts = np.bincount(examples.labels)
    site = sums, Balance.of(counts[None]).weights(counts)
    own = Ridge([site], len(examples), model.covariates.width).heads(strengths)
    others, cancer = model.head.weight.detach().cpu().double()
    midpoint = (sums["sums"] / sums["counts"][:, None]).mean(dim=0)
    shared = (cancer - others)[None]
    return Heads(torch.cat([own.weights, shared]), torch.cat([own.biases, -shared @ midpoint]))


def _by_preference(training: Examples) -> list[float]:
    """The fewer patients of a class a site has, the more it leans on the shared head."""
    patients = min(len(set(training.groups[training.labels == label])) for label in (0, 1))
    usual = max(_LEAST_USUAL, _SHARED_IS_WORTH / (_SHARED_IS_WORTH + patients))
    return sorted(_MIXES, key=lambda mix: abs(mix - usual))

"""A site's personal head: a mix of the shared head and of one fitted to its own images alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oncofed.algorithms.discriminant import Discriminant
from oncofed.algorithms.ridge import Balance, Heads, Ridge, moments
from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.metrics.classes import as_two_sizes, decide_on, expected_macro_auc, histograms_of
from oncofed.metrics.decision import Decision
from oncofed.metrics.histogram import expected_auc, first_unless_beaten, histogram
from oncofed.metrics.settings import DecisionSettings
from oncofed.models.classifier import Classifier
from oncofed.models.names import as_head
from oncofed.training.solvers import strengths_for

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
    """Fits it to `training`, which has two classes or more.

    trials: pairs of images to fit to, and others that the model has never seen. Those others
    choose the penalty, the mix, the calibration and the threshold.
    """
    strengths = strengths_for(model.signature, strength)
    candidates = _candidates_for_classes if model.signature.classes else _candidates
    final = candidates(model, inputs_of, training, strengths)
    columns = [final.logits(final.weights.new_zeros(0, model.head.in_features)).numpy()]
    for fitted, held_out in trials:
        heads = final if fitted is training else candidates(model, inputs_of, fitted, strengths)
        columns += [heads.logits(batch).numpy() for _, batch in inputs_of(held_out)]
    *own, shared = np.hstack(columns)
    labels = np.concatenate([np.zeros(0, int), *(held_out.labels for _, held_out in trials)])

    def best_of(logits: Sequence[np.ndarray]) -> int:
        sizes = np.bincount(labels, minlength=model.signature.outputs)
        if model.signature.classes:
            aucs = [expected_macro_auc(histograms_of(row, labels)) for row in logits]
            return first_unless_beaten(aucs, as_two_sizes(sizes))
        return first_unless_beaten([expected_auc(histogram(row, labels)) for row in logits], sizes)

    penalty, mixes = best_of(own), _by_preference(training)
    mixed = [mix * shared + (1 - mix) * own[penalty] for mix in mixes]
    mix, logits = mixes[chosen := best_of(mixed)], mixed[chosen]
    counts = np.bincount(training.labels, minlength=model.signature.outputs)
    decision, warning = decide_on(logits, labels, settings, counts, is_personal=True)
    parts = (mix * part[-1] + (1 - mix) * part[penalty] for part in (final.weights, final.biases))
    return PersonalHead(as_head(*parts), decision, mix, warning)


def _candidates(
    model: Classifier, inputs_of: Inputs, examples: Examples, strengths: Sequence[float]
) -> Heads:
    """The images' own head at each strength, and last the shared one, centred on their classes."""
    sums = moments(inputs_of(examples), model.head.in_features)
    counts = np.bincount(examples.labels)
    site = sums, Balance.of(counts[None]).weights(counts)
    own = Ridge.of_sites([site], len(examples), model.covariates.width).heads(strengths)
    others, cancer = model.head.weight.detach().cpu().double()
    midpoint = (sums["sums"] / sums["counts"][:, None]).mean(dim=0)
    shared = (cancer - others)[None]
    return Heads(torch.cat([own.weights, shared]), torch.cat([own.biases, -shared @ midpoint]))


def _candidates_for_classes(
    model: Classifier, inputs_of: Inputs, examples: Examples, strengths: Sequence[float]
) -> Heads:
    """As `_candidates`. The images' own heads only tell apart the classes that they have: those
    together, and each of the others, keep the shared head's logit."""
    sums = moments(inputs_of(examples), model.head.in_features, model.signature.outputs)
    own, has = (
        Discriminant.of_sites([sums], model.covariates.width).heads(strengths),
        sums["counts"] > 0,
    )

    def joined(ours: Tensor, of_model: Tensor) -> Tensor:
        heads = of_model.detach().cpu().double().expand(len(ours) + 1, *of_model.shape).clone()
        among = ours[:, has] - ours[:, has].mean(dim=1, keepdim=True)
        heads[:-1, has] = among + heads[-1, has].mean(dim=0)
        return heads

    return Heads(joined(own.weights, model.head.weight), joined(own.biases, model.head.bias))


def _by_preference(training: Examples) -> list[float]:
    """The fewer patients of a class a site has, the more it leans on the shared head."""
    patients = min(
        len(set(training.groups[training.labels == label])) for label in set(training.labels)
    )
    usual = max(_LEAST_USUAL, _SHARED_IS_WORTH / (_SHARED_IS_WORTH + patients))
    return sorted(_MIXES, key=lambda mix: abs(mix - usual))

"""A site's personal head: a mix of the shared head and of one fitted to its own images alone.

It also serves a new hospital with a few images. The recipe auto has `corrected_head.py` instead.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from oncofed.algorithms.heads.contract import Heads
from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.metrics.decision import Decision
from oncofed.metrics.histogram import first_within_noise_of_best
from oncofed.metrics.settings import DecisionSettings
from oncofed.models.classifier import Classifier
from oncofed.models.names import as_head
from oncofed.targets.contract import Validation

Inputs = Callable[[Examples], Iterator[tuple[np.ndarray, Tensor]]]  # as `outputs.head_inputs`
_MIXES = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)  # the shared head's share
_LEAST_PREFERRED_MIX = 0.3
_SHARED_IS_WORTH = 8  # patients of the site's rarer class


@dataclass(frozen=True)
class PersonalHead:
    tensors: Tensors
    decision: Decision
    shared_share: float | None  # of a mixed head
    warning: str | None  # on its threshold


def mixed_head(
    model: Classifier,
    inputs_of: Inputs,
    training: Examples,
    trials: Sequence[tuple[Examples, Examples]],
    settings: DecisionSettings,
    ridge_penalty: float | None,
) -> PersonalHead:
    """Mixes the shared head with one fitted to `training`, which has two classes or more.

    trials: pairs of images to fit to, and others that the model has never seen. Those others
    choose the penalty, the mix, the calibration and the threshold.
    """
    signature, width = model.signature, model.head.in_features
    target, solver = signature.target, signature.head_solver
    shared_head = [tensor.detach().cpu().double() for tensor in model.head.parameters()]

    def candidates(examples: Examples) -> Heads:
        moments = solver.moments(inputs_of(examples), width)
        return solver.personal_candidates(
            moments, signature.ridge_penalties(ridge_penalty), *shared_head
        )

    final = candidates(training)
    columns = [final.logits_of([])]
    for fitted, held_out in trials:
        heads = final if fitted is training else candidates(fitted)
        columns.append(heads.logits_of(inputs_of(held_out)))
    *alone, shared = np.hstack(columns)
    labels = np.concatenate([np.zeros(0, int), *(held_out.labels for _, held_out in trials)])

    def best_of(logits: Sequence[np.ndarray]) -> tuple[int, Validation]:
        tried = [target.validation_of(row, labels) for row in logits]
        best = first_within_noise_of_best(
            [trial.selection_score for trial in tried], tried[0].sizes
        )
        return best, tried[best]

    (penalty, _), mixes = best_of(alone), _by_preference(training)
    chosen, validation = best_of([mix * shared + (1 - mix) * alone[penalty] for mix in mixes])
    mix, counts = mixes[chosen], np.bincount(training.labels, minlength=signature.outputs)
    decision, warning = validation.decision(settings, counts, is_prior_free=True, is_personal=True)
    parts = (mix * part[-1] + (1 - mix) * part[penalty] for part in (final.weights, final.biases))
    return PersonalHead(as_head(*parts), decision, mix, warning)


def _by_preference(training: Examples) -> list[float]:
    """Orders the mixes: the fewer patients of a class, the more of the shared head is preferred."""
    patients = min(
        len(set(training.groups[training.labels == label])) for label in set(training.labels)
    )
    preferred = max(_LEAST_PREFERRED_MIX, _SHARED_IS_WORTH / (_SHARED_IS_WORTH + patients))
    return sorted(_MIXES, key=lambda mix: abs(mix - preferred))

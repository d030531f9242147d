"""The recipe auto's personal head: the shared head, corrected for its errors at one site."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oncofed.algorithms.heads.contract import RIDGE_PENALTIES, HeadSolver
from oncofed.algorithms.heads.correction import corrected
from oncofed.data.examples import Examples
from oncofed.metrics.balance import Balance
from oncofed.metrics.histogram import first_within_noise_of_best
from oncofed.metrics.settings import DecisionSettings
from oncofed.models.classifier import Classifier
from oncofed.models.names import as_head
from oncofed.training.personal import Inputs, PersonalHead

_FEWEST_PATIENTS = 5  # of a class that is to be corrected
# Left-out scores still flatter, since the shared head has learnt from most of these patients.
_TEMPERING = 0.75
_TO_OVERRULE = 1.5  # standard errors, since validation has far fewer patients than training


@dataclass(frozen=True)
class _Patients:
    """A row for each patient's images of one class."""

    inputs: Tensor  # their mean
    labels: Tensor
    rows: Tensor  # of each image

    @classmethod
    def of(cls, examples: Examples, inputs_of: Inputs, width: int) -> "_Patients":
        of_images = torch.from_numpy(np.column_stack([examples.groups, examples.labels]))
        pairs, rows, sizes = of_images.unique(dim=0, return_inverse=True, return_counts=True)
        sums, done = torch.zeros(len(pairs), width), 0
        for _, batch in inputs_of(examples):
            sums.index_add_(0, rows[done : done + len(batch)], batch.float())
            done += len(batch)
        return cls(sums / sizes[:, None], pairs[:, 1], rows)


def corrected_head(
    model: Classifier,
    inputs_of: Inputs,
    training: Examples,
    validation: Examples,
    settings: DecisionSettings,
) -> PersonalHead | None:
    """Returns the site's head, or None where the shared one serves the site as well.

    The correction learns from the validation patients too. Each of them is then left out in turn,
    to validate it. model: whose head reads every feature, as `inputs_of` gives them.
    """
    signature, target = model.signature, model.signature.target
    parts = [
        _Patients.of(part, inputs_of, model.head.in_features) for part in (training, validation)
    ]
    inputs, labels = torch.cat([p.inputs for p in parts]), torch.cat([p.labels for p in parts])
    is_known = labels.bincount(minlength=signature.outputs) >= _FEWEST_PATIENTS
    if is_known.sum() < 2:
        return None
    weights, biases = (tensor.detach().cpu() for tensor in model.head.parameters())
    is_used = is_known[labels]
    correction = corrected(
        inputs[is_used],
        (is_known.cumsum(0) - 1)[labels[is_used]],
        weights[is_known],
        biases[is_known],
        sum(signature.covariate_widths),
    )
    mixing, shifts = _to_logits(
        target.head_solver(), correction.left_out, labels[is_used], is_known
    )
    # The site's classes together, and each of the others, keep the shared head's logit.
    own_weights, own_biases = weights.clone(), biases.clone()
    own_weights[is_known] = mixing @ correction.weights + weights[is_known].mean(dim=0)
    own_biases[is_known] = mixing @ correction.biases + shifts + biases[is_known].mean()

    optimism = torch.zeros(len(inputs), signature.outputs)  # of each row's logits, from its own fit
    fitted = inputs[is_used] @ correction.weights.T + correction.biases
    optimism[is_used[:, None] & is_known] = ((fitted - correction.left_out) @ mixing.T).flatten()
    images = torch.cat([inputs[:0], *(batch.float() for _, batch in inputs_of(validation))])
    own = images @ own_weights.T + own_biases - optimism[len(parts[0].inputs) + parts[1].rows]
    as_they_are = np.eye(signature.outputs), np.zeros(signature.outputs)
    tried = [
        target.validation_of(
            target.logits(outputs.double().numpy(), *as_they_are), validation.labels
        )
        for outputs in (own, images @ weights.T + biases)
    ]
    preferred = tried if correction.is_supported else tried[::-1]
    aucs = [one.selection_score for one in preferred]
    if preferred[first_within_noise_of_best(aucs, tried[0].sizes, _TO_OVERRULE)] is not tried[0]:
        return None
    counts = np.bincount(training.labels, minlength=signature.outputs)
    decision, warning = tried[0].decision(settings, counts, is_prior_free=True, is_personal=True)
    return PersonalHead(as_head(own_weights, own_biases), decision, None, warning)


def _to_logits(
    solver: HeadSolver, scores: Tensor, labels: Tensor, is_known: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the linear map from scores to the known classes' logits, which add up to zero."""
    moments = solver.moments([(labels.numpy(), scores.double())], scores.shape[1])
    counts = moments["counts"].long().numpy()
    head = solver.fit([(moments, counts)], Balance.of(counts[None])).heads(RIDGE_PENALTIES[:1])
    mixing, shifts = (t[is_known] for t in as_head(head.weights[0], head.biases[0]).values())
    return _TEMPERING * (mixing - mixing.mean(dim=0)), _TEMPERING * (shifts - shifts.mean())

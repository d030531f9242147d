"""What a site adds to the shared head: a ridge regression of the shared head's errors there.

The site's head is w + v, for the shared head w, with a normal prior about zero on v (Evgeniou and
Pontil, 2004). The site solves v by itself, so nothing more leaves it. Solving w anew beside every
site's v did no better on skin lesions or on TCGA's lungs, and left w worse for a new hospital.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from oncofed.algorithms.heads.contract import deviations_from

# The prior's variance over the noise's, for a standardised image of length 1. The head has learnt
# from these patients, so its errors understate what is left: a faint sign earns a firm correction.
_TESTED_VARIANCE, _FITTED_VARIANCE = 0.1, 0.5
_LEAST_LOG_EVIDENCE = -1
_LOGITS_A_UNIT = 2  # of each class, for a unit of the targets of ±1


@dataclass(frozen=True)
class Correction:
    """A head whose scores, one for each class, are on the scale of targets of ±1."""

    weights: Tensor  # (classes, inputs)
    biases: Tensor
    left_out: Tensor  # (patients, classes): each one's scores, by a correction fitted without them
    is_supported: bool  # the errors have a pattern in the features, by the marginal likelihood


def corrected(
    inputs: Tensor, labels: Tensor, weights: Tensor, biases: Tensor, covariates: int
) -> Correction:
    """Corrects a head with a row for each class. inputs: (patients, inputs), of one site."""
    patients, classes = len(inputs), len(weights)
    weights, biases = ((t - t.mean(dim=0)) / _LOGITS_A_UNIT for t in (weights, biases))
    targets = 2 * torch.eye(classes)[labels] - 2 / classes
    errors = targets - inputs @ weights.T - biases
    offset, centre = errors.mean(dim=0), inputs.mean(dim=0)
    scale = deviations_from(inputs.var(dim=0), covariates) * inputs.shape[1] ** 0.5
    rows, errors = (inputs - centre) / scale, errors - offset
    variances, axes = _spectrum_of(rows)
    along = axes.T @ errors

    def fitted_shares(prior: float) -> Tensor:
        return prior * variances / (1 + prior * variances)

    whole = errors.square().sum().clamp(min=1e-12)
    explained = fitted_shares(_TESTED_VARIANCE) @ along.square().sum(dim=1) / whole
    volume = (_TESTED_VARIANCE * variances).log1p().sum()
    log_evidence = -(classes - 1) * (patients * (-explained).log1p() + volume) / 2

    shares = fitted_shares(_FITTED_VARIANCE)
    residuals = errors - axes @ (shares[:, None] * along)
    added = _FITTED_VARIANCE * residuals.T @ rows / scale
    leverages = axes.square() @ shares + 1 / patients
    return Correction(
        weights + added,
        biases + offset - added @ centre,
        targets - residuals / (1 - leverages[:, None]),
        bool(log_evidence > _LEAST_LOG_EVIDENCE),
    )


def _spectrum_of(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the eigenvalues and eigenvectors of rows · rowsᵀ, from the smaller of two squares."""
    if len(rows) <= rows.shape[1]:
        variances, axes = torch.linalg.eigh(rows @ rows.T)
        return variances.clamp(min=0), axes
    variances, axes = torch.linalg.eigh(rows.T @ rows)
    is_real = variances > 1e-6 * variances.max()
    return variances[is_real], rows @ axes[:, is_real] / variances[is_real].sqrt()

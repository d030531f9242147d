"""Which closed-form head suits a task: ridge for cancer, or the discriminant for named classes."""

from collections.abc import Iterable, Sequence

import numpy as np

from oncofed.algorithms import discriminant, ridge
from oncofed.algorithms.discriminant import Discriminant
from oncofed.algorithms.ridge import Balance, Ridge
from oncofed.base.tensors import Tensors
from oncofed.data.signature import Signature


def solver_for(
    signature: Signature, sites: Iterable[tuple[Tensors, np.ndarray]], balance: Balance, images: int
) -> Ridge | Discriminant:
    """sites: each one's moments, and its class counts."""
    covariates = sum(covariate.width for covariate in signature.covariates)
    if signature.classes:
        return Discriminant((sums for sums, _ in sites), covariates)
    return Ridge(((sums, balance.weights(counts)) for sums, counts in sites), images, covariates)


def strengths_for(signature: Signature, given: float | None) -> Sequence[float]:
    """The penalties to try. The first serves unless validation clearly favours another."""
    if given or not signature.classes:
        return [given] if given else ridge.STRENGTHS
    are_few = signature.bags and signature.bags.width <= discriminant.FEW
    return discriminant.STRENGTHS_OF_FEW if are_few else discriminant.STRENGTHS

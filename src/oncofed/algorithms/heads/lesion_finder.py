"""A lesion finder from sums: ridge regression of "lies in a box" on the features of patches.

Every film weighs the same, however large its lesion or its breast. A second fit gives more weight
to the tissue that the first took for a lesion.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from oncofed.algorithms.heads.contract import deviations_in
from oncofed.algorithms.heads.triangles import mirrored, triangle_of
from oncofed.base.tensors import Tensors

# The boxes' share of a film's weight. Finding fails where any one of hundreds of other patches
# scores higher, so it is mostly their spread that the fit must keep small.
_IN_BOXES = 0.1
_RIDGE_PENALTY = 1e-5
_HARDNESS = 0.6  # the rise in score that makes a patch outside the boxes weigh e times as much
FITS = 2


def patch_sums(films: Iterable[tuple[Tensor, Tensor, Tensor]], earlier: Tensor) -> Tensors:
    """Returns a site's term of the sums that the finder is solved from.

    films: for each, (patches, features), each patch's share in a box, and whether it is tissue.
    Each film has a patch in a box.
    earlier: the last fit's weights, or zeros.
    """
    count, sums = 0, torch.zeros(2, len(earlier), dtype=torch.float64)
    squares = sums.new_zeros(len(earlier), len(earlier))
    for features, in_box, tissue in films:
        is_other = (tissue > 0) & (in_box == 0)
        is_other |= ~is_other.any()  # no film drops out, or a sum might rest on too few patients
        scores = (features @ earlier / _HARDNESS).masked_fill(~is_other, -torch.inf)
        weights = torch.stack([scores.softmax(dim=0), in_box**2 / in_box.square().sum()])
        count += 1
        sums += weights @ features
        rows = features * ((1 - _IN_BOXES) * weights[0] + _IN_BOXES * weights[1]).sqrt()[:, None]
        rows = rows[weights.any(dim=0)]
        squares += rows.T @ rows
    counts = sums.new_tensor([count, count > 0])  # films, and sites
    return Tensors({"counts": counts, "sums": sums, "squares": triangle_of(squares)})


def solve_finder(total: Tensors) -> Tensor:
    """Returns weights under which a box's mean patch scores 1 above the weighted other tissue."""
    other, boxed = total["sums"] / total["counts"][0]
    mean = (1 - _IN_BOXES) * other + _IN_BOXES * boxed
    covariance = mirrored(total["squares"]) / total["counts"][0] - mean.outer(mean)
    penalty = _RIDGE_PENALTY * len(mean) * deviations_in(covariance, covariates=0) ** 2
    weights = torch.linalg.solve(covariance + penalty.diag(), boxed - other)
    return (weights / (weights @ (boxed - other)).clamp(min=1e-12)).float()

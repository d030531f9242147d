"""A class-balanced ridge head, solved from sums alone, as in Fed3R (Fanì et al., 2024)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oncofed.tensors import Tensors

_LEAST_COMPARABLE = 0.1  # share of the evidence that must lie within sites
_FLOOR = 0.05  # of the mean deviation, added to each so that dead features stay small
_LARGEST_SCALE = 6.0  # of logits: beyond it, fine-tuning would start with no gradient left


def moments(lots: Iterable[tuple[np.ndarray, Tensor]], width: int) -> Tensors:
    """A site's count, sum and second moment of each class, from lots of (labels, features)."""
    counts = torch.zeros(2, dtype=torch.float64)
    sums, squares = counts.new_zeros(2, width), counts.new_zeros(2, width, width)
    for labels, features in lots:
        for label in (0, 1):
            rows = features[torch.from_numpy(labels == label)]
            counts[label] += len(rows)
            sums[label] += rows.sum(dim=0)
            squares[label].addmm_(rows.T, rows)
    return Tensors({"counts": counts, "sums": sums, "squares": squares})


def balance(counts: np.ndarray) -> tuple[np.ndarray, bool]:
    """(sites, 2) weights per image that add up to 1, and whether they balance each site.

    If both classes weigh the same within every site, a site's look says nothing of the label.
    A site then counts by n₀·n₁/(n₀+n₁), the precision of its difference between classes, which
    is zero with one class. Where that leaves almost nothing, classes balance across sites.
    """
    evidence = counts.prod(axis=1) / np.maximum(counts.sum(axis=1), 1)
    totals = counts.sum(axis=0)
    if evidence.sum() > _LEAST_COMPARABLE * totals.prod() / totals.sum():
        return (evidence / evidence.sum())[:, None] / 2 / np.maximum(counts, 1), True
    return np.broadcast_to(0.5 / np.maximum(totals, 1), counts.shape), False


def contribution(site: Tensors, weights: np.ndarray, all_images: int) -> Tensors:
    """One site's terms of the normal equations, which add up over sites. Targets are ±1."""
    per_image = torch.tensor(weights)
    square = torch.einsum("c,cij->ij", per_image, site["squares"])
    if not weights.any():
        # A site with one class shows only how images vary: centred, that is all it adds.
        total = site["sums"].sum(dim=0)
        square = (
            site["squares"].sum(dim=0) - total.outer(total) / site["counts"].sum()
        ) / all_images
    others, cancers = per_image[:, None] * site["sums"]
    return Tensors({"mean": others + cancers, "cross": cancers - others, "square": square})


@dataclass(frozen=True)
class Heads:
    """One linear head a strength: logit = weights · features + bias."""

    weights: Tensor  # (strengths, features)
    biases: Tensor


def solve(total: Tensors, strengths: Iterable[float]) -> Heads:
    """Ridge regression on standardised features, with a penalty of strength × their number."""
    mean, width = total["mean"], len(total["mean"])
    covariance = total["square"] - mean.outer(mean)
    deviation = covariance.diagonal().clamp(min=0).sqrt()
    deviation += _FLOOR * deviation.mean() + 1e-12
    correlation, cross = covariance / deviation.outer(deviation), total["cross"] / deviation
    rows = []
    for strength in strengths:
        penalised = correlation.clone()
        penalised.diagonal().add_(strength * width)
        fit = torch.linalg.solve(penalised, cross)
        # Least squares on ±1 is linear discriminant analysis, whose log odds are 2/(1 − R²) × it.
        unexplained = max(1 - float(fit @ cross), 2 / _LARGEST_SCALE)
        rows.append(2 / unexplained * fit / deviation)
    weights = torch.stack(rows)
    return Heads(weights, -weights @ mean)

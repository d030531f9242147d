"""Tensors as one vector of 64-bit integers, which add up exactly and in any order."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from oncofed.base.tensors import Tensors

SCALE = 2**24  # steps in 1


def fits(tensors: Tensors, sites: int) -> bool:
    """Says whether so many terms of this size add up without overflow. Nothing is ever clipped."""
    most = 2**62 / SCALE / sites
    return all(-most < t.amin() and t.amax() < most for t in tensors.values() if t.numel())


def encoded(tensors: Tensors) -> Tensor:
    """Returns the values in the order of their names, and then a 1, which counts a sum's terms."""
    vector = torch.ones(1 + sum(tensor.numel() for tensor in tensors.values()), dtype=torch.int64)
    names = sorted(tensors)
    for name, part in zip(
        names, vector[:-1].split([tensors[n].numel() for n in names]), strict=True
    ):
        values = tensors[name].flatten()
        part.copy_((values * SCALE).round_())  # exact in any type, as SCALE is a power of two
    return vector


def decoded(total: Tensor, layout: Mapping[str, tuple[tuple[int, ...], torch.dtype]]) -> Tensors:
    """Turns a sum of encoded vectors back into tensors. layout: each one's shape and type."""
    names = sorted(layout)
    parts = (total[:-1].double() / SCALE).split([math.prod(layout[name][0]) for name in names])
    pairs = zip(names, parts, strict=True)
    return Tensors({name: part.view(layout[name][0]).to(layout[name][1]) for name, part in pairs})

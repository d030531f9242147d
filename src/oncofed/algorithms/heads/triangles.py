"""A symmetric matrix as its upper triangle, which is half as much to send."""

import math

import torch
from torch import Tensor


def triangle_size(width: int) -> int:
    return width * (width + 1) // 2


def triangle_of(matrix: Tensor) -> Tensor:
    return matrix[torch.ones_like(matrix, dtype=torch.bool).triu()]


def mirrored(triangle: Tensor) -> Tensor:
    """Rebuilds the symmetric matrix from its upper triangle."""
    width = math.isqrt(2 * len(triangle))
    is_upper = torch.ones(width, width, dtype=torch.bool).triu()
    upper = triangle.new_zeros(width, width).masked_scatter_(is_upper, triangle)
    return upper + upper.triu(1).T

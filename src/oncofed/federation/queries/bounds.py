"""Bounds on the numbers that any images could give."""

from torch import Tensor

MOST = 10**8  # of anything that a site counts
_LARGEST = 1e100  # of any other number, so that sums and squares stay finite


def are_counts(*tensors: Tensor) -> bool:
    return all(((tensor >= 0) & (tensor <= MOST) & (tensor % 1 == 0)).all() for tensor in tensors)


def are_non_negative(tensor: Tensor) -> bool:
    """Says whether every value is at least zero, and not implausibly large."""
    return bool(((tensor >= 0) & (tensor <= _LARGEST)).all())


def are_bounded(*tensors: Tensor, limit: float = _LARGEST) -> bool:
    return all((tensor.abs() <= limit).all() for tensor in tensors)

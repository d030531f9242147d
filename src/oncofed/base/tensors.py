"""Arithmetic on named tensors. Entries always pair up by name, never by position.

Methods import this module, and `oncofed --help` imports them, so torch is imported only when used.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from torch import Tensor


class Tensors(Mapping[str, "Tensor"]):
    """An immutable set of named tensors that adds and scales like one vector."""

    def __init__(self, entries: Mapping[str, Tensor] | None = None) -> None:
        self._entries = dict(entries or {})

    @classmethod
    def join(cls, /, **parts: Tensors | float) -> Tensors:
        """Joins several sets and numbers into one set. `part` and `number` take them out again."""
        import torch

        entries: dict[str, Tensor] = {}
        for label, part in parts.items():
            if isinstance(part, Tensors):
                entries |= {f"{label}/{name}": tensor for name, tensor in part.items()}
            else:
                entries[label] = torch.tensor(part, dtype=torch.float64)
        return cls(entries)

    @classmethod
    def stack(cls, sets: Sequence[Tensors]) -> Tensors:
        """Stacks sets with the same names and shapes along a new first axis."""
        import torch

        return cls({name: torch.stack([tensors[name] for tensors in sets]) for name in sets[0]})

    def part(self, label: str) -> Tensors:
        prefix = f"{label}/"
        return Tensors({n.removeprefix(prefix): t for n, t in self.items() if n.startswith(prefix)})

    def number(self, label: str) -> float:
        return float(self[label])

    def only(self, names: Iterable[str]) -> Tensors:
        return Tensors({name: self[name] for name in names})

    def without(self, names: Iterable[str]) -> Tensors:
        left_out = set(names)
        return self.only(name for name in self if name not in left_out)

    def map(self, function: Callable[[Tensor], Tensor]) -> Tensors:
        return Tensors({name: function(tensor) for name, tensor in self.items()})

    def zeros(self) -> Tensors:
        return self.map(lambda tensor: tensor.new_zeros(tensor.shape))

    def dot(self, other: Tensors) -> float:
        """Returns the inner product of the two sets, taken as vectors."""
        return sum(float(product.double().sum()) for product in (self * other).values())

    def norm(self) -> float:
        return self.dot(self) ** 0.5

    def is_finite(self) -> bool:
        # The extremes carry any NaN or infinity, and cost no temporary the size of the tensor.
        non_empty = (t.detach() for t in self.values() if t.numel())
        return all(bool(t.amax().isfinite() and t.amin().isfinite()) for t in non_empty)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.values())

    def _combine(self, other: Tensors | float, operation: Callable[..., Tensor]) -> Tensors:
        if not isinstance(other, Tensors):
            return self.map(lambda tensor: operation(tensor, other))
        if unmatched := self.keys() ^ other.keys():
            raise KeyError(f"tensors on one side only: {sorted(unmatched)}")
        return Tensors({name: operation(tensor, other[name]) for name, tensor in self.items()})

    def __add__(self, other: Tensors | float) -> Tensors:
        return self._combine(other, operator.add)

    def __sub__(self, other: Tensors | float) -> Tensors:
        return self._combine(other, operator.sub)

    def __mul__(self, other: Tensors | float) -> Tensors:
        return self._combine(other, operator.mul)

    __rmul__ = __mul__

    def __truediv__(self, other: Tensors | float) -> Tensors:
        return self._combine(other, operator.truediv)

    def __neg__(self) -> Tensors:
        return self.map(operator.neg)

    def __or__(self, other: Mapping[str, Tensor]) -> Tensors:
        return Tensors({**self, **other})

    def __getitem__(self, name: str) -> Tensor:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def from_numpy(**arrays: ArrayLike) -> Tensors:
    import numpy as np
    import torch

    return Tensors({name: torch.from_numpy(np.array(array)) for name, array in arrays.items()})

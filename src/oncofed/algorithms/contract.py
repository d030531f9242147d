"""The values that a method reads and returns. All tensors are trainable parameters, by name."""

from collections.abc import Callable
from dataclasses import dataclass, field

from oncofed.tensors import Tensors


@dataclass(frozen=True)
class Correction:
    """Local training follows `gradient + pull·(w − x) + offset`, x being the global weights."""

    pull: float = 0.0
    offset: Tensors | None = None


@dataclass(frozen=True)
class LocalWork:
    """What one site did in one round."""

    delta: Tensors  # local weights less global weights
    images: int
    steps: float  # one taken at part of the rate counts as that part
    momentum: float  # of SGD; 0 under Adam
    mean_gradient: Tensors  # of the raw minibatch gradients; empty unless the method wants it
    full_gradient: Callable[[], Tensors]  # at the global weights; costs a pass over the data


@dataclass(frozen=True)
class Total:
    """The sum of a round's accepted uploads."""

    sums: Tensors
    images: int  # at the sites that reported
    enrolled_images: int  # at all sites

    @property
    def mean_delta(self) -> Tensors:
        return self.sums.part("delta") / self.images


@dataclass(frozen=True)
class Server:
    weights: Tensors
    memory: Tensors = field(default_factory=Tensors)

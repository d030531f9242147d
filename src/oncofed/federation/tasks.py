"""What a coordinator can ask of a site. Every reply is a set of named tensors."""

from collections.abc import Mapping
from dataclasses import dataclass

from oncofed.algorithms.ridge import Heads
from oncofed.tensors import Tensors

# For each site, the last round whose update was accepted. It tells a site which state is its own.
Accepted = Mapping[str, int]


@dataclass(frozen=True)
class Describe:
    """Reply: `counts` of each class in training and validation, and the site's `minimum`."""


@dataclass(frozen=True)
class MeasureStatistics:
    """Reply: the BatchNorm statistics of the training images, times their number."""

    weights: Tensors


@dataclass(frozen=True)
class SumFeatures:
    """Reply: `ridge.moments` of the training images."""

    weights: Tensors


@dataclass(frozen=True)
class TryHeads:
    """Reply: `histograms` of the validation images, and their summed `losses`, for each head."""

    weights: Tensors
    heads: Heads


@dataclass(frozen=True)
class Train:
    """Reply: the method's `upload`, and `averaged` tensors and `loss` times the images."""

    round: int
    weights: Tensors
    broadcast: Tensors
    accepted: Accepted
    still_needed: Accepted  # the best round's state, which must outlive later ones


@dataclass(frozen=True)
class Validate:
    """Reply: as for `TryHeads`, with the model's own head as the only one."""

    weights: Tensors
    accepted: Accepted


Task = Describe | MeasureStatistics | SumFeatures | TryHeads | Train | Validate
OF_ROUND_0 = Describe | MeasureStatistics | SumFeatures | TryHeads  # which need every site


@dataclass(frozen=True)
class Failure:
    """In place of a reply."""

    words: str  # that follow the site's name

"""Everything that a coordinator can ask of a site. `layouts.py` gives the tensors of each reply.

`weights` is always the whole global model. A transport may send less, if the site has the rest.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from oncofed.algorithms.ridge import Heads
from oncofed.base.tensors import Tensors
from oncofed.data.covariates import Covariate
from oncofed.metrics.decision import Decision
from oncofed.models.file import Metadata

# For each site, the last round whose update was accepted. It tells a site which state is its own.
Accepted = Mapping[str, int]


@dataclass(frozen=True)
class Enrol:
    """Asks how many images the site has, in each split and class."""

    # (splits, classes): the fractions of images that rounding left over at earlier sites. Sites
    # enrol in turn and carry these on, so that rare cancers reach validation and test somewhere.
    split_remainders: Tensor


@dataclass(frozen=True)
class DescribeAppearance:
    """Asks how the site's training images look, so that the model can notice unlike ones."""


@dataclass(frozen=True)
class SumCovariates:
    """Asks for the sums that standardise the covariates."""

    covariates: tuple[Covariate, ...]


@dataclass(frozen=True)
class SumTiles:
    """Asks for the sums that standardise the features of bags' tiles."""


@dataclass(frozen=True)
class MeasureStatistics:
    """Asks for the BatchNorm statistics of the training images."""

    weights: Tensors


@dataclass(frozen=True)
class SumFeatures:
    """Asks for the moments of the training images' features, for the closed-form head."""

    weights: Tensors


@dataclass(frozen=True)
class TryHeads:
    """Asks how each of several heads does on the validation images."""

    weights: Tensors
    heads: Heads
    within_sites: bool  # whether classes are balanced within each site, or only across them


@dataclass(frozen=True)
class Train:
    """Asks for one round of training, and the method's upload."""

    round: int
    weights: Tensors
    broadcast: Tensors
    accepted: Accepted
    still_needed: Accepted  # the best round's state, which must outlive later ones


@dataclass(frozen=True)
class Validate:
    """Asks how the model does on the validation images."""

    weights: Tensors
    accepted: Accepted
    within_sites: bool  # whether classes are balanced within each site, or only across them


@dataclass(frozen=True)
class Test:
    """Asks for sums over the test images, from which scores and intervals follow."""

    weights: Tensors
    accepted: Accepted
    decision: Decision
    edges: Tensor  # of the coarse bins that are resampled


@dataclass(frozen=True)
class TestSubgroups(Test):
    """Asks for such sums in each subgroup of one column, but for the fine histogram."""

    subgroups: str  # the column with its values or edges, as in age:50,65


@dataclass(frozen=True)
class TestPersonal(Test):
    """Asks for such sums under the site's personal head, which itself stays there."""


@dataclass(frozen=True)
class Predict:
    """Asks for each test image's prediction. A real site refuses."""

    weights: Tensors
    accepted: Accepted
    decision: Decision


@dataclass(frozen=True)
class PredictPersonal(Predict):
    """The same, under the site's personal head."""


@dataclass(frozen=True)
class Deliver:
    """Gives the site the final model."""

    weights: Tensors
    accepted: Accepted
    metadata: Metadata
    personal_heads: bool = False  # the site also keeps a model with its own


WithWeights = (
    MeasureStatistics
    | SumFeatures
    | TryHeads
    | Train
    | Validate
    | Test
    | TestSubgroups
    | TestPersonal
    | Predict
    | PredictPersonal
    | Deliver
)
Task = Enrol | DescribeAppearance | SumCovariates | SumTiles | WithWeights
# No quorum will do for these.
NEEDING_EVERY_SITE = (
    Enrol
    | DescribeAppearance
    | SumCovariates
    | SumTiles
    | MeasureStatistics
    | SumFeatures
    | TryHeads
)

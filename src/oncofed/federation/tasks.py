"""Everything that a coordinator can ask of a site. `layouts.py` gives the tensors of each reply.

`weights` is always the whole global model. A transport may send less, if the site has the rest.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from oncofed.algorithms.ridge import Balance, Heads
from oncofed.base.tensors import Tensors
from oncofed.data.covariates import Covariate
from oncofed.metrics.decision import Decision
from oncofed.models.file import Metadata
from oncofed.privacy.budget import Purpose

# For each site, the last round whose update was accepted. It tells a site which state is its own.
Accepted = Mapping[str, int]


@dataclass(frozen=True)
class Identify:
    """Asks a real site for its public signing key, if that did not come with its request."""


@dataclass(frozen=True)
class Propose:
    """Asks whether a real site will take part; and under secure aggregation, on what terms."""


@dataclass(frozen=True)
class Unmask:
    """Asks a real site for the seed of its own mask, once every term of a sum has come."""

    attempt: int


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
class SumDescriptions:
    """Asks for that look, and for the site's tallies, as terms of a total."""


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
class SumPatches:
    """Asks for the moments of patches within and outside boxes, for the lesion finder."""

    weights: Tensors
    fit: int  # which of the finder's


@dataclass(frozen=True)
class SumFeatures:
    """Asks for the moments of the training images' features, for the closed-form head."""

    weights: Tensors


@dataclass(frozen=True)
class SumClasses:
    """Asks for a term of the first of the two totals that give that head too."""

    weights: Tensors
    balance: Balance
    images: int  # of all sites


@dataclass(frozen=True)
class SumSquares(SumClasses):
    """Asks for a term of the second."""

    means: Tensor  # of each class, from the first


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
class TestMarks:
    """Asks how often the finder's first mark lies in a box, on the test images."""

    weights: Tensors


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


@dataclass(frozen=True)
class Noised:
    """Asks for a sum under ε. `algorithms/private_head.py` explains the first three."""

    weights: Tensors
    sharers: int  # how many sites share the noise; 1, if each adds it in full


@dataclass(frozen=True)
class SumDirections(Noised):
    """Asks where the training patients' features point, and for their classes."""


@dataclass(frozen=True)
class SumProducts(Noised):
    """Asks how those features vary."""

    shrinks: Tensor


@dataclass(frozen=True)
class SumContrasts(Noised):
    """Asks how they differ between the classes."""

    shrinks: Tensor
    rates: Tensor  # of the classes, over all sites
    replaces_products: bool  # and takes their share of the budget too


@dataclass(frozen=True)
class SumGradients(Noised):
    """Asks for every training patient's clipped gradient, for the coordinator's one step."""

    round: int


@dataclass(frozen=True)
class CountScores(Noised):
    """Asks for a coarse histogram of the validation patients' scores."""

    decision: Decision
    bins: int


@dataclass(frozen=True)
class CountTestScores(CountScores):
    """The same of the test patients."""


OfTheNoisyHead = SumDirections | SumProducts | SumContrasts
_OfTheInputs = MeasureStatistics | SumPatches
Testing = Test | TestSubgroups | TestPersonal | TestMarks | CountTestScores
OfARound = Train | SumGradients
Predicting = Predict | PredictPersonal
WithWeights = (
    _OfTheInputs
    | SumFeatures
    | SumClasses
    | SumSquares
    | OfTheNoisyHead
    | TryHeads
    | Train
    | SumGradients
    | Validate
    | CountScores
    | Testing
    | Predicting
    | Deliver
)
_WithoutWeights = Propose | Enrol | DescribeAppearance | SumDescriptions | SumCovariates | SumTiles
Task = Identify | _WithoutWeights | Unmask | WithWeights
NEVER_MASKED = Identify | Propose | Unmask | Enrol | Deliver | Predicting
# No quorum will do for these.
NEEDING_EVERY_SITE = (
    Identify | _WithoutWeights | Unmask | _OfTheInputs | SumFeatures | OfTheNoisyHead | TryHeads
)


def answered(*, is_masked: bool, is_noised: bool) -> list[type]:
    """The kinds of task that a real site answers in such a run, and no others."""
    kinds: list[type] = [Propose, Enrol]
    if is_noised:
        kinds += [SumDirections, SumProducts, SumContrasts, SumGradients if is_masked else Train]
        kinds += [CountScores, CountTestScores]
    else:
        kinds += [SumDescriptions if is_masked else DescribeAppearance]
        kinds += [SumCovariates, SumTiles, MeasureStatistics, SumPatches]
        kinds += [SumClasses, SumSquares] if is_masked else [SumFeatures]
        kinds += [TryHeads, Train, Validate, Test, TestSubgroups, TestMarks]
        kinds += [] if is_masked else [TestPersonal]
    return [*kinds, Unmask, Deliver] if is_masked else [*kinds, Deliver]


def family_of(task: Task) -> Literal["round", "test", "description", "training"]:
    """Totals of one family are so alike that their difference would show a site that only one has.
    So under secure aggregation all are over the same sites, but for the updates of rounds."""
    if isinstance(task, OfARound):
        return "round"
    if isinstance(task, SumDescriptions):
        return "description"
    return "test" if isinstance(task, Testing) else "training"


def purpose_of(task: Noised) -> Purpose:
    """The part of the budget that it spends."""
    match task:
        case SumDirections():
            return "directions"
        case SumProducts():
            return "products"
        case SumContrasts():
            return "both" if task.replaces_products else "contrasts"
        case SumGradients():
            return "gradients"
    return "scores"

"""The queries that standardise what the model reads: covariates, tiles and BatchNorm's inputs."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from oncofed.base.seeds import stream
from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.columns.covariates import Covariate
from oncofed.data.examples import Examples
from oncofed.data.slides.bags import moments_of
from oncofed.federation.layouts import Layout, RunContext, doubles, layout_of
from oncofed.federation.queries.bounds import are_bounded, are_counts, are_non_negative
from oncofed.federation.queries.contract import (
    OF_THE_HEAD,
    ApprovedStudy,
    Notice,
    Query,
    WithWeights,
)
from oncofed.federation.site.site import Site
from oncofed.training.hardware import seeded


class _Moments(Query):
    """Asks for counts, sums and sums of squares over the training images."""

    serves = OF_THE_HEAD
    is_of_survival = None

    def examples(self, site: Site) -> Examples:
        return site.training_images

    def is_plausible(self, reply: Tensors) -> bool:
        is_moderate = are_bounded(reply["sums"]) and are_non_negative(reply["squares"])
        return is_moderate and are_counts(reply["counts"])


@dataclass(frozen=True)
class SumCovariates(_Moments):
    """Asks for the sums that standardise the covariates."""

    notice = Notice(
        when="Round 0, with covariates",
        parts="counts sums squares",
        meaning="For each [allowed column](#columns-of-the-table): how many training images have a "
        "value, and for numbers their sum and the sum of their squares",
        in_review="the count, sum and sum of squares of each column that the model reads",
    )

    covariates: tuple[Covariate, ...]

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return bool(study.covariate)

    def is_well_formed(self, site: Site) -> bool:
        return self.covariates == site.signature.covariates

    def compute(self, site: Site, examples: Examples) -> Tensors:
        values = examples.covariates.astype(float).reshape(len(examples), len(self.covariates))
        numbers = np.nan_to_num(values) * [
            not covariate.categories for covariate in self.covariates
        ]
        counts = np.isfinite(values).sum(axis=0, dtype=float)
        return from_numpy(counts=counts, sums=numbers.sum(0), squares=(numbers**2).sum(0))

    def layout(self, run: RunContext) -> Layout:
        return doubles(**dict.fromkeys(("counts", "sums", "squares"), (len(self.covariates),)))


@dataclass(frozen=True)
class SumTiles(_Moments):
    """Asks for the sums that standardise the features of slides' tiles."""

    notice = Notice(
        when="Round 0, with slides",
        parts="counts sums squares",
        meaning="Each tile of a slide is described by hundreds of numbers. How many training "
        "slides there are, and over those, the sums of each number's mean and mean square",
        in_review="the sum of tiles' features and of their squares",
    )
    is_of_slides = True

    def is_well_formed(self, site: Site) -> bool:
        return bool(site.signature.bags)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        zeros = np.zeros((2, site.signature.features_per_tile))
        means, squares = sum((moments_of(slide.info) for slide in examples.images), zeros)
        return from_numpy(counts=float(len(examples)), sums=means, squares=squares)

    def layout(self, run: RunContext) -> Layout:
        width = run.signature.features_per_tile
        return doubles(counts=(), sums=(width,), squares=(width,))


@dataclass(frozen=True)
class MeasureStatistics(WithWeights):
    """Asks for the BatchNorm statistics of the training images."""

    notice = Notice(
        when="Round 0, with some settings",
        parts="averaged",
        meaning="The mean and spread of the signals inside the network, over the training images",
        in_review="averages of the signals inside the network",
    )
    serves = OF_THE_HEAD
    is_of_slides = False

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return study.batchnorm != "frozen"

    def is_well_formed(self, site: Site) -> bool:
        return site.may_train

    def examples(self, site: Site) -> Examples:
        return site.training_images

    def compute(self, site: Site, examples: Examples) -> Tensors:
        learner = site.learner
        learner.load(self.weights)
        with seeded(site.seed(0, "dropout"), learner.device):
            learner.measure_statistics(examples, stream(site.seed(0, "batches")))
        return Tensors.join(averaged=len(examples) * learner.read(learner.roles.averaged))

    def layout(self, run: RunContext) -> Layout:
        return layout_of(Tensors.join(averaged=self.weights.only(run.roles.averaged)))


def mean_and_deviation(total: Tensors, rounding: float = 0) -> tuple[Tensor, Tensor]:
    """Returns the mean and standard deviation. rounding: by how much each sum may be off."""
    mean = total["sums"] / total["counts"]
    deviation = (total["squares"] / total["counts"] - mean**2).clamp(min=0).sqrt()
    is_constant = deviation <= 1e-6 * mean.abs()
    is_constant |= deviation**2 <= rounding * (1 + 2 * mean.abs()) / total["counts"]
    return mean.float(), deviation.masked_fill(is_constant, 1).float()

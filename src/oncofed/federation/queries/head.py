"""The queries that solve an exact study's head. `algorithms/heads/contract.py` explains them.

Under masks there is one total for each class, and then one matrix. Several totals of the same
features, each weighted differently, could be solved for one site's own. So for cancer, the
correction for rare classes takes each site's classes to lie where the federation's do.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from oncofed.algorithms.heads.contract import LabelledFeatures
from oncofed.algorithms.heads.triangles import mirrored, triangle_of, triangle_size
from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.queries.bounds import are_bounded, are_counts, are_non_negative
from oncofed.federation.queries.contract import OF_THE_HEAD, Notice, WithWeights
from oncofed.federation.site.site import Site
from oncofed.metrics.balance import Balance
from oncofed.privacy.settings import ProtectionKind

FEATURE_SUMS_IN_REVIEW = (
    "sums of the training images' features and of their products, from which the model's last "
    "layer is solved"
)


class FeatureQuery(WithWeights):
    serves = OF_THE_HEAD

    def is_well_formed(self, site: Site) -> bool:
        return self.has_the_weights_of(site)

    def examples(self, site: Site) -> Examples:
        return site.training_images

    def features(self, site: Site, examples: Examples) -> LabelledFeatures:
        site.learner.load(self.weights)
        return site.head_inputs(examples.stained(site.learner.settings.stain))


@dataclass(frozen=True)
class SumFeatures(FeatureQuery):
    """Asks for the moments of the training images' features."""

    notice = Notice(
        when="Round 0",
        parts="counts sums squares",
        meaning="The network turns each training image into hundreds or thousands of numbers. For "
        "each class: how many images there are, and the sum of each number. For all classes "
        "together: the sum of the product of each pair",
        in_review=FEATURE_SUMS_IN_REVIEW,
    )
    answered_under = ProtectionKind.EXACT

    balance: Balance

    def compute(self, site: Site, examples: Examples) -> Tensors:
        solver = site.signature.head_solver
        moments = solver.moments(self.features(site, examples), self.width)
        return moments | {
            "squares": triangle_of(solver.condensed(moments, self.balance)["squares"][0])
        }

    @staticmethod
    def condensed_in(reply: Tensors) -> Tensors:
        return reply | {"squares": mirrored(reply["squares"])[None]}

    def layout(self, run: RunContext) -> Layout:
        solver, width = run.signature.head_solver, self.width
        return doubles(
            counts=(solver.n_classes,),
            sums=(solver.n_classes, width),
            squares=(triangle_size(width),),
        )

    def is_plausible(self, reply: Tensors) -> bool:
        squares = mirrored(reply["squares"]).diagonal()
        return (
            are_bounded(*reply.values())
            and are_counts(reply["counts"])
            and are_non_negative(squares)
        )


@dataclass(frozen=True)
class SumClasses(FeatureQuery):
    """Asks for a term of the first of two totals, which give the same head under masks."""

    notice = Notice(
        when="Under masks, for `SumFeatures`",
        parts="sums",
        meaning="The sum of each number, for each class",
        in_review=FEATURE_SUMS_IN_REVIEW,
    )
    answered_under = ProtectionKind.MASKED

    balance: Balance

    def compute(self, site: Site, examples: Examples) -> Tensors:
        solver = site.signature.head_solver
        counts, sums = solver.class_sums(self.features(site, examples), self.width)
        return Tensors({"sums": solver.class_term(counts, sums, self.balance)})

    def layout(self, run: RunContext) -> Layout:
        return doubles(sums=(run.signature.outputs, self.width))


@dataclass(frozen=True)
class SumSquares(SumClasses):
    """Asks for the site's term of the second of those totals, the second moments."""

    notice = Notice(
        when="Under masks, for `SumFeatures`",
        parts="squares",
        meaning="The sum of the product of each pair",
    )

    means: Tensor  # of each class, from the first total

    def compute(self, site: Site, examples: Examples) -> Tensors:
        solver = site.signature.head_solver
        moments = solver.moments(self.features(site, examples), self.width)
        return Tensors({"squares": solver.square_term(moments, self.means, self.balance)})

    def layout(self, run: RunContext) -> Layout:
        return doubles(squares=(triangle_size(self.width),))


def other_sites(counts: Tensor, site_counts: Tensor) -> np.ndarray:
    """Returns the (sites, classes) counts without one row that is this site's, if any is."""
    rows = counts.numpy()
    return np.delete(rows, np.flatnonzero((rows == site_counts.numpy()).all(axis=1))[:1], axis=0)

"""The noisy sums that give a private study's head, as `algorithms/heads/private_head.py` says."""

from dataclasses import dataclass

import torch
from torch import Tensor

from oncofed.algorithms.heads import private_head
from oncofed.algorithms.heads.triangles import triangle_size
from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.queries.contract import Noised, Notice, Query
from oncofed.federation.queries.head import FEATURE_SUMS_IN_REVIEW
from oncofed.federation.site.site import Site
from oncofed.privacy.budget import Purpose, patient_weights


class _WeightedFeatureQuery(Noised):
    def examples(self, site: Site) -> Examples:
        return site.training_images

    def features(self, site: Site, examples: Examples) -> private_head.Batches:
        """Yields the features with weights that add up to 1 over each patient's images."""
        site.learner.load(self.weights)
        weights, done = torch.from_numpy(patient_weights(examples.groups)), 0
        for labels, features in site.head_inputs(examples.stained(site.learner.settings.stain)):
            yield torch.from_numpy(labels), weights[done : done + len(labels)], features
            done += len(labels)


@dataclass(frozen=True)
class SumDirections(_WeightedFeatureQuery):
    """Asks for the sum of the training patients' unit-length features, and their class counts."""

    notice = Notice(
        when="Round 0",
        parts="counts directions",
        meaning="The training patients of each class. The network turns each image into hundreds "
        "or thousands of numbers: their sum.",
        in_review=FEATURE_SUMS_IN_REVIEW,
    )

    @property
    def purpose(self) -> Purpose:
        return "directions"

    def compute(self, site: Site, examples: Examples) -> Tensors:
        features = self.features(site, examples)
        return private_head.directions(features, self.width, site.signature.outputs)

    def layout(self, run: RunContext) -> Layout:
        return doubles(counts=(run.signature.outputs,), directions=(self.width,))


@dataclass(frozen=True)
class _ShrunkenFeatureQuery(_WeightedFeatureQuery):
    shrinkage_axes: Tensor  # (axes, features)

    def is_well_formed(self, site: Site) -> bool:
        axes = self.shrinkage_axes
        return (
            super().is_well_formed(site)
            and (axes.shape[1:], axes.dtype) == ((self.width,), torch.float64)
            and len(axes) <= self.width + 1
        )


@dataclass(frozen=True)
class SumProducts(_ShrunkenFeatureQuery):
    """Asks for the second moments of the training patients' unit-length features."""

    notice = Notice(
        when="Round 0, if there are enough patients",
        parts="products",
        meaning="The sum of the product of each pair of those numbers",
    )

    @property
    def purpose(self) -> Purpose:
        return "products"

    def compute(self, site: Site, examples: Examples) -> Tensors:
        return private_head.products(self.features(site, examples), self.shrinkage_axes)

    def layout(self, run: RunContext) -> Layout:
        return doubles(products=(triangle_size(self.width),))


@dataclass(frozen=True)
class SumContrasts(_ShrunkenFeatureQuery):
    """Asks how the training patients' unit-length features differ between the classes."""

    notice = Notice(
        when="Round 0",
        parts="contrasts sums lengths",
        meaning="How the numbers differ between the classes; their sum; and how large they usually "
        "are",
    )

    rates: Tensor  # of the classes, over all sites
    replaces_products: bool  # and takes their part of the budget too

    @property
    def purpose(self) -> Purpose:
        return "both" if self.replaces_products else "contrasts"

    @property
    def also_spends(self) -> type[Query] | None:
        return SumProducts if self.replaces_products else None

    def is_well_formed(self, site: Site) -> bool:
        has_rates = (self.rates.shape, self.rates.dtype) == (
            (site.signature.outputs,),
            torch.float64,
        )
        return has_rates and super().is_well_formed(site)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        noise = self.noise_at(site)
        counts, noise_std = torch.tensor(noise.counts[0]), noise.budget.noise_std("counts")
        rates = private_head.rates_at_site(self.rates, counts, noise_std)
        return private_head.contrasts(self.features(site, examples), self.shrinkage_axes, rates)

    def layout(self, run: RunContext) -> Layout:
        return doubles(
            contrasts=(run.signature.outputs, self.width),
            sums=(self.width,),
            lengths=(len(private_head.OCTAVES),),
        )

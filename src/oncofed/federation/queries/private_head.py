"""The noisy sums that give a private study's head, as `algorithms/heads/private_head.py` says."""

from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from oncofed.algorithms.heads import private_head
from oncofed.algorithms.heads.cox import residuals_for_noise
from oncofed.algorithms.heads.triangles import triangle_size
from oncofed.base import formats
from oncofed.base.tensor_file import read_tensors, write_versioned
from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.queries.contract import OF_THE_HEAD, Noised, Notice, Query
from oncofed.federation.queries.head import FEATURE_SUMS_IN_REVIEW
from oncofed.federation.site.site import Site
from oncofed.models.signature import Signature
from oncofed.privacy.budget import Purpose, patient_weights


class _WeightedFeatureQuery(Noised):
    serves = OF_THE_HEAD
    is_of_survival = None

    def examples(self, site: Site) -> Examples:
        return site.training_images

    def features(self, site: Site, examples: Examples) -> private_head.Batches:
        """Yields the images' weighted features, without any covariates."""
        site.learner.load(self.weights)
        for labels, weights, inputs in weighted_inputs(site, examples):
            yield labels, weights, inputs[:, : self.n_features(site.signature)]

    def after_noise(self, site: Site, noisy: Tensors) -> Tensors:
        """Keeps the reply at a real site, which may later take it out of the total."""
        if site.held_out and not isinstance(self, SumProducts):
            path = site.folder / f"sent-{self.name}.safetensors"
            write_versioned(path, formats.SITE_STATE, noisy | self.kept_beside_the_reply, {})
        return noisy

    @property
    def kept_beside_the_reply(self) -> Tensors:
        return Tensors.join(n_sharing_sites=self.n_sharing_sites)

    def n_features(self, signature: Signature) -> int:
        return self.width - sum(signature.covariate_widths)


def weighted_inputs(site: Site, examples: Examples) -> private_head.Batches:
    """Yields the head's inputs with weights that add up to 1 over each patient's images."""
    weights, done = torch.from_numpy(patient_weights(examples.groups)), 0
    for labels, inputs in site.head_inputs(examples.stained(site.learner.settings.stain)):
        yield torch.from_numpy(labels), weights[done : done + len(labels)], inputs
        done += len(labels)


def contrasts_at(
    site: Site, examples: Examples, shrinkage_axes: Tensor, pooled: Tensor, hazard: float
) -> Tensors:
    """Returns these examples' term of the site's contrasts.

    pooled: all sites' class rates. hazard: for survival, all sites' events in a unit of time.
    """
    noise = Noised.noise_at(site)
    counts, noise_std = torch.tensor(noise.counts[0]), noise.budget.noise_std("counts")
    rates = private_head.rates_at_site(pooled, counts, noise_std)
    inputs, covariates = weighted_inputs(site, examples), site.signature.covariate_widths
    if not site.disclosure.goes_by_events:
        return private_head.contrasts(inputs, shrinkage_axes, rates, covariates)
    # A risk set would let one patient change the others' terms. So each patient is set against a
    # constant hazard, which follows the site's own noisy share of events.
    with np.errstate(all="ignore"):
        expected = hazard * float(rates[1] / pooled[1]) * examples.times
    residuals = torch.from_numpy(np.outer(residuals_for_noise(examples.labels, expected), [-1, 1]))
    rows = iter(range(len(examples)))
    by_row = ((torch.tensor([*islice(rows, len(w))]), w, batch) for _, w, batch in inputs)
    return private_head.contrasts_by(by_row, shrinkage_axes, residuals / 2**0.5, covariates)


def sent_by(site: Site, kind: type[Query]) -> Tensors | None:
    """Returns the site's noisy reply, and how many shared its noise, if it gave one."""
    path = site.folder / f"sent-{kind.__name__}.safetensors"
    return read_tensors(path, "The run cannot go on.")[0] if path.exists() else None


@dataclass(frozen=True)
class SumDirections(_WeightedFeatureQuery):
    """Asks for the sum of the training patients' unit-length features, and their class counts."""

    notice = Notice(
        when="Round 0",
        parts="counts directions",
        meaning="The training patients of each class. The network turns each image into hundreds "
        "or thousands of numbers, and the site sends their sum.",
        in_review=FEATURE_SUMS_IN_REVIEW,
    )

    @property
    def purpose(self) -> Purpose:
        return "directions"

    def compute(self, site: Site, examples: Examples) -> Tensors:
        features = self.features(site, examples)
        return private_head.directions(
            features, self.n_features(site.signature), site.signature.outputs
        )

    def layout(self, run: RunContext) -> Layout:
        return doubles(
            counts=(run.signature.outputs,), directions=(self.n_features(run.signature),)
        )


@dataclass(frozen=True)
class _ShrunkenFeatureQuery(_WeightedFeatureQuery):
    shrinkage_axes: Tensor  # (axes, features)

    def is_well_formed(self, site: Site) -> bool:
        axes, width = self.shrinkage_axes, self.n_features(site.signature)
        return (
            super().is_well_formed(site)
            and (axes.shape[1:], axes.dtype) == ((width,), torch.float64)
            and len(axes) <= width + 1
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
        return doubles(products=(triangle_size(self.n_features(run.signature)),))


@dataclass(frozen=True)
class SumContrasts(_ShrunkenFeatureQuery):
    """Asks how the training patients' unit-length features differ between the classes."""

    notice = Notice(
        when="Round 0",
        parts="contrasts sums lengths",
        meaning="How the numbers, and any covariates, differ between the classes; their sum; and "
        "how large they usually are",
    )

    rates: Tensor  # of the classes, over all sites
    replaces_products: bool  # and takes their part of the budget too
    hazard: float = field(default=0, kw_only=True)  # for survival: events in a unit of time

    @property
    def kept_beside_the_reply(self) -> Tensors:
        return super().kept_beside_the_reply | from_numpy(hazard=float(self.hazard))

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
        site.learner.load(self.weights)
        return contrasts_at(site, examples, self.shrinkage_axes, self.rates, self.hazard)

    def layout(self, run: RunContext) -> Layout:
        return doubles(
            contrasts=(run.signature.outputs, self.width),
            sums=(self.width,),
            lengths=(len(private_head.OCTAVES),),
        )

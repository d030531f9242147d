"""The queries from which an exact study's model learns to tell unusual images."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.queries.bounds import are_bounded, are_counts
from oncofed.federation.queries.contract import ApprovedStudy, Notice, WithWeights
from oncofed.federation.site.site import Site
from oncofed.models.input_check import MOST_MEASURED, InputCheck, sharpness, stride_for

_AT_ONCE = 64  # images


class _UsualImagesQuery(WithWeights):
    is_of_survival = None
    is_of_slides = False
    is_lasting = True

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return study.rules.checks_inputs

    def is_well_formed(self, site: Site) -> bool:
        return not site.signature.bags and self.has_the_weights_of(site)

    def examples(self, site: Site) -> Examples:
        return site.training_images

    def measured(self, site: Site, examples: Examples) -> Tensor:
        """Returns a few of each image's features, as (images, `MOST_MEASURED`), with zeros last."""
        site.learner.load(self.weights)
        model = site.learner.model.on_every_feature()
        chosen = slice(0, model.n_features, stride_for(model.n_features))
        rows = torch.zeros(len(examples), MOST_MEASURED, dtype=torch.float64)
        if parts := [inputs[:, chosen].clone() for _, inputs in site.head_inputs(examples, model)]:
            rows[:, : parts[0].shape[1]] = torch.cat(parts)
        return rows

    def is_plausible(self, reply: Tensors) -> bool:
        return are_bounded(*reply.values()) and are_counts(reply["counts"])


@dataclass(frozen=True)
class SumUsualFeatures(_UsualImagesQuery):
    """Asks for the mean and the spread of a few of the training images' features."""

    notice = Notice(
        when="After training, with single images",
        parts="counts sums squares",
        meaning="The numbers of training images and of their patients. For 256 of the numbers "
        "that describe an image: their sum, and that of their squares",
        in_review="a few more such sums, and those of the images' sharpness, by which the model "
        "can tell an image that it should not judge",
    )

    def compute(self, site: Site, examples: Examples) -> Tensors:
        rows, counts = (
            self.measured(site, examples),
            [len(examples), len(np.unique(examples.groups))],
        )
        return Tensors(
            {
                "counts": rows.new_tensor(counts),
                "sums": rows.sum(0),
                "squares": rows.square().sum(0),
            }
        )

    def layout(self, run: RunContext) -> Layout:
        return doubles(counts=(2,), sums=(MOST_MEASURED,), squares=(MOST_MEASURED,))


@dataclass(frozen=True)
class SumDistances(_UsualImagesQuery):
    """Asks how far the training images lie from that mean, and how sharp they are."""

    notice = Notice(
        when="After training, with single images",
        parts="counts sums squares",
        meaning="The sums of how far each training image lies from the mean of those, and of how "
        "sharp it is; and the sums of their squares",
    )

    centre: Tensor
    scale: Tensor

    def is_well_formed(self, site: Site) -> bool:
        shapes = {self.centre.shape, self.scale.shape}
        return super().is_well_formed(site) and shapes == {(MOST_MEASURED,)}

    def compute(self, site: Site, examples: Examples) -> Tensors:
        check = InputCheck(centre=self.centre.tolist(), scale=self.scale.tolist())
        batches = np.array_split(np.arange(len(examples)), -(-len(examples) // _AT_ONCE) or 1)
        sharp = [sharpness(torch.from_numpy(examples.pixels(b))) for b in batches if len(b)]
        distances = check.distances(self.measured(site, examples))
        both = torch.stack([distances, torch.cat([distances[:0], *sharp])])
        counts = both.new_tensor([len(examples)])
        return Tensors({"counts": counts, "sums": both.sum(1), "squares": both.square().sum(1)})

    def layout(self, run: RunContext) -> Layout:
        return doubles(counts=(1,), sums=(2,), squares=(2,))

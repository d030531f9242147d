"""The queries that begin a run: how many images a site has, and how they look."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.account import TALLIES
from oncofed.data.checks.appearance import MEASURES, appearance_of
from oncofed.data.examples import Examples
from oncofed.data.records import SPLITS
from oncofed.data.slides.kinds import MOST_FEATURES, as_integers
from oncofed.federation.layouts import Layout, RunContext, doubles, integers
from oncofed.federation.queries.bounds import MOST, are_bounded, are_counts, are_non_negative
from oncofed.federation.queries.contract import EVERY_AIM, Notice, Query
from oncofed.federation.site.site import Site
from oncofed.privacy.settings import ProtectionKind


@dataclass(frozen=True)
class Enrol(Query):
    """Asks how many images the site has, in each split and class."""

    notice = Notice(
        when="At the start",
        parts="counts tallies minimum withheld split_remainders bags",
        meaning="How many patients of each class are in training, validation and test, with noise; "
        "the site's minimum, and which classes fall below it; whether every image has a patient "
        "ID, and whether the images are synthetic; and for slides, how many numbers describe a "
        "tile, with a digest of the program that made them. An exact study gets the true counts of "
        "images, and what rounding left over in the split. Without masks it also gets the numbers "
        "of patients and of copies.",
        in_review="how many of each class the site has, in each part of its split",
    )
    is_of_survival = None
    answered_under = ProtectionKind.ANY
    is_summed = False
    is_lasting = True
    serves = EVERY_AIM

    # (splits, classes): the fractions of images that rounding left over at earlier sites. Sites
    # enrol in turn and carry these on, so that rare cancers reach validation and test somewhere.
    split_remainders: Tensor

    def compute(self, site: Site, examples: Examples) -> Tensors:
        counts = site.reported_counts()
        return from_numpy(
            counts=counts,
            minimum=site.disclosure.minimum,
            withheld=np.array([site.withheld(split) for split in SPLITS], np.int64),
            tallies=site.reported_tallies(),
            split_remainders=np.zeros(counts.shape) + site.split_remainders,
            bags=as_integers(site.signature.bags),
        )

    def layout(self, run: RunContext) -> Layout:
        splits, classes = len(SPLITS), run.signature.outputs
        return doubles(split_remainders=(splits, classes)) | integers(
            counts=(splits, classes),
            withheld=(splits, classes + 1),
            minimum=(),
            tallies=(len(TALLIES),),
            bags=(3,),
        )

    def is_plausible(self, reply: Tensors) -> bool:
        width, *identity = reply["bags"].tolist()
        return (
            width <= MOST_FEATURES
            and max(identity) < 16**6
            and are_counts(*reply.without(["split_remainders"]).values())
            and are_bounded(reply["split_remainders"], limit=MOST)
        )


@dataclass(frozen=True)
class DescribeAppearance(Query):
    """Asks how the site's training images look, so that the model can notice unlike ones."""

    notice = Notice(
        when="At the start",
        parts="appearance",
        meaning="The mean and spread of nine measures of brightness, colour and detail",
        in_review="the numbers of patients and of copies; and, unless it holds slides, its "
        "training images' average brightness, colour and detail",
    )
    is_of_survival = None
    answered_under = ProtectionKind.EXACT
    serves = EVERY_AIM

    def examples(self, site: Site) -> Examples:
        return (
            site.training_images if site.may_train and not site.signature.bags else site.no_images
        )

    def compute(self, site: Site, examples: Examples) -> Tensors:
        return from_numpy(appearance=_appearance(examples))

    def layout(self, run: RunContext) -> Layout:
        return doubles(appearance=(2, MEASURES))

    def is_plausible(self, reply: Tensors) -> bool:
        return are_bounded(reply["appearance"], limit=MOST) and are_non_negative(
            reply["appearance"][1]
        )


@dataclass(frozen=True)
class SumDescriptions(DescribeAppearance):
    """Asks for the images' appearance, and for the site's tallies, as terms of a masked total."""

    notice = Notice(
        when="Under masks, for `DescribeAppearance`",
        parts="appearance tallies",
        meaning="The same measures, and the tallies of `Enrol`",
        in_review="the numbers of patients and of copies; and, unless it holds slides, its "
        "training images' average brightness, colour and detail",
    )
    answered_under = ProtectionKind.MASKED
    family = "description"

    def compute(self, site: Site, examples: Examples) -> Tensors:
        means, deviations = _appearance(examples)
        powers = np.array([np.ones(MEASURES), means, means**2 + deviations**2])
        return from_numpy(tallies=np.array(site.tallies, float), appearance=len(examples) * powers)

    def layout(self, run: RunContext) -> Layout:
        return doubles(tallies=(len(TALLIES),), appearance=(3, MEASURES))

    def is_plausible(self, reply: Tensors) -> bool:
        return are_bounded(*reply.values())


def _appearance(examples: Examples) -> np.ndarray:
    """Returns the measures' means and standard deviations, or zeros for no image."""
    return np.array(appearance_of(examples)) if examples else np.zeros((2, MEASURES))

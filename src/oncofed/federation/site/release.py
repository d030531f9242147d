"""The one door out of a site. docs/privacy.md describes what passes it, and a test holds it so."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.data.records import SPLITS, Split
from oncofed.data.signature import Signature
from oncofed.data.subgroups import places_among_listed
from oncofed.federation import tasks
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.layouts import Layouts
from oncofed.metrics import sums
from oncofed.privacy.budget import Budget, SiteNoise
from oncofed.privacy.noise import noised
from oncofed.privacy.withholding import (
    ALL,
    in_large_subgroups,
    too_few,
    trains,
    with_common_covariates,
)
from oncofed.training.lesions import boxed, showing_a_box

SplitImages = Mapping[Split, Examples]


@dataclass(frozen=True)
class Disclosure:
    """What a site lets out."""

    minimum: int = 0  # patients of a class, below which it is left out of sums and scores
    predictions: bool = False  # of single images, which only a simulated site gives
    noise: SiteNoise | None = None  # under ε

    def too_few(self, images: SplitImages, split: Split, classes: int = 2) -> np.ndarray:
        """Whether each class, and then all, are below the minimum. Under ε, by noisy counts."""
        if not self.noise:
            return too_few(images[split], self.minimum, classes)
        counts = self.noise.counts[SPLITS.index(split)]
        return np.append(counts, counts.sum()) < self.minimum

    def trains(self, images: SplitImages) -> bool:
        if not self.noise:
            return trains(images["train"], self.minimum)
        return not self.too_few(images, "train")[ALL]


def release(
    task: tasks.Task,
    images: SplitImages,
    compute: Callable[[tasks.Task, Examples], Tensors],
    disclosure: Disclosure,
    layouts: Layouts,
    signature: Signature,
) -> Tensors:
    """Computes a reply from the images that it may rest on, adds any noise, and checks it.

    A real site then masks it, in `deploy/guards/`.
    """
    kinds = tasks.answered(is_masked=layouts.is_masked, is_noised=bool(disclosure.noise))
    if type(task) not in kinds and not isinstance(task, tasks.Predicting):
        raise RefusalError(Code.BAD_MESSAGE)
    if disclosure.noise and not _is_budgeted(task, disclosure.noise.budget):
        raise RefusalError(Code.BAD_MESSAGE)
    reply = compute(task, _images_for(task, images, disclosure, signature))
    if disclosure.noise and isinstance(task, tasks.Noised):  # `Train` has noise in every step
        purpose, noise = tasks.purpose_of(task), disclosure.noise
        source = noise.source(f"{type(task).__name__} {getattr(task, 'round', 0)}")
        reply = noised(reply, noise.budget.deviation(purpose, task.sharers), source)
    if not layouts.fits(task, reply):
        raise RefusalError(Code.WRONG_LAYOUT)
    if not reply.is_finite():  # in a sum, it would spoil every other site's term
        raise RefusalError(Code.NOT_FINITE)
    return reply


def _is_budgeted(task: tasks.Task, budget: Budget) -> bool:
    if isinstance(task, tasks.OfARound):
        return 1 <= task.round <= budget.rounds
    return not isinstance(task, tasks.Noised) or budget.share(tasks.purpose_of(task)) > 0


def _images_for(
    task: tasks.Task, images: SplitImages, disclosure: Disclosure, signature: Signature
) -> Examples:
    """This alone hands test images to a task, and withholds what few patients have."""

    def without_rare_classes(split: Split) -> Examples:
        is_rare = disclosure.too_few(images, split, signature.outputs)
        return images[split].only(~is_rare[images[split].labels])

    def if_enough(examples: Examples) -> Examples:
        return none if too_few(examples, disclosure.minimum)[ALL] else examples

    training, covariates = images["train"], signature.covariates
    none = training.only(np.zeros(0, bool))
    may_train = disclosure.trains(images)
    match task:
        case tasks.Enrol() | tasks.Deliver():
            return none
        case tasks.DescribeAppearance() | tasks.SumDescriptions():
            return training if may_train and not signature.bags else none
        case tasks.MeasureStatistics() | tasks.Train() | tasks.SumGradients() if may_train:
            return training
        case tasks.SumCovariates(asked) if asked != covariates:
            pass
        case tasks.SumCovariates() | tasks.SumFeatures() | tasks.SumClasses():
            return with_common_covariates(
                without_rare_classes("train"), covariates, disclosure.minimum
            )
        case tasks.SumTiles() if signature.bags:
            return without_rare_classes("train")
        case tasks.SumDirections() | tasks.SumProducts() | tasks.SumContrasts():
            return without_rare_classes("train")
        case tasks.SumPatches():
            return if_enough(showing_a_box(without_rare_classes("train")))
        case tasks.TestMarks():
            return if_enough(boxed(without_rare_classes("test")))
        case tasks.CountTestScores():
            return without_rare_classes("test")
        case tasks.TryHeads() | tasks.Validate() | tasks.CountScores():
            return without_rare_classes("validation")
        case tasks.Test() if task.edges.numel() > sums.MOST_EDGES:
            pass
        case tasks.TestSubgroups():
            tested = without_rare_classes("test")
            places = places_among_listed(tested.images, task.subgroups)
            return tested.only(in_large_subgroups(tested, places, disclosure.minimum))
        case tasks.Test():
            return without_rare_classes("test")
        case tasks.Predict() if disclosure.predictions:
            return images["test"]
    raise RefusalError(Code.BAD_MESSAGE)

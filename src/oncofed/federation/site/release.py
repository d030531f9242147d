"""The one door out of a site. docs/privacy.md describes what passes it, and a test holds it so."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from oncofed.algorithms.ridge import STRENGTHS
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
_CLEARLY = 2  # standard deviations of a noisy count


@dataclass(frozen=True)
class Disclosure:
    """What a site lets out."""

    minimum: int = 0  # patients of a class, below which that class is in no sum, update or score
    predictions: bool = False  # of single images, which only a simulated site gives
    noise: SiteNoise | None = None  # under ε
    # Splits and labels that no other site would add to, so that masks could not hide them.
    left_out: Collection[tuple[Split, int]] = ()

    def withheld(self, images: SplitImages, split: Split, classes: int = 2) -> np.ndarray:
        """Whether the site withholds each class of a split, and then whether it withholds all.

        Under ε the noise protects even a single patient, and the true counts may not be used. So
        a class is withheld only if its noisy count is clearly below the minimum.
        """
        if self.noise:
            counts = self.noise.counts[SPLITS.index(split)]
            margin = _CLEARLY * self.noise.budget.deviation("counts")
            return np.append(counts, counts.sum()) + margin < self.minimum
        is_left_out = [(split, label) in self.left_out for label in range(classes)]
        return too_few(images[split], self.minimum, classes) | np.append(is_left_out, False)

    def disclosed(self, images: SplitImages, split: Split, classes: int) -> Examples:
        """The images of a split that a reply may rest on."""
        return images[split].only(~self.withheld(images, split, classes)[images[split].labels])

    def has_enough_to_train(self, images: SplitImages) -> bool:
        """Whether the training patients of all classes together reach the minimum."""
        if not self.noise:
            return trains(images["train"], self.minimum)
        return not self.withheld(images, "train")[ALL]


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
    """Chooses the images of a task. It alone hands out test images, and never a withheld one."""

    def disclosed(split: Split) -> Examples:
        return disclosure.disclosed(images, split, signature.outputs)

    def if_enough(examples: Examples) -> Examples:
        return none if too_few(examples, disclosure.minimum)[ALL] else examples

    def training() -> Examples:
        return with_common_covariates(disclosed("train"), signature.covariates, disclosure.minimum)

    none = images["train"].only(np.zeros(0, bool))
    has_a_class = not disclosure.withheld(images, "train", signature.outputs)[:ALL].all()
    may_train = has_a_class and disclosure.has_enough_to_train(images)
    match task:
        case tasks.Enrol() | tasks.Deliver():
            return none
        case tasks.DescribeAppearance() | tasks.SumDescriptions():
            return training() if may_train and not signature.bags else none
        case tasks.MeasureStatistics() | tasks.Train() | tasks.SumGradients() if may_train:
            return training()
        case tasks.SumCovariates(asked) if asked != signature.covariates:
            pass
        case tasks.SumCovariates() | tasks.SumFeatures() | tasks.SumClasses():
            return training()
        case tasks.SumTiles() if signature.bags:
            return training()
        case tasks.SumDirections() | tasks.SumProducts() | tasks.SumContrasts():
            return training()
        case tasks.SumPatches():
            return if_enough(showing_a_box(training()))
        case tasks.TestMarks():
            return if_enough(boxed(disclosed("test")))
        case tasks.CountTestScores():
            return disclosed("test")
        case tasks.TryHeads() if max(map(len, vars(task.heads).values())) > len(STRENGTHS):
            pass
        case tasks.TryHeads() | tasks.Validate() | tasks.CountScores():
            return disclosed("validation")
        case tasks.Test() if task.edges.numel() > sums.MOST_EDGES:
            pass
        case tasks.TestSubgroups():
            tested = disclosed("test")
            places = places_among_listed(tested.images, task.subgroups)
            return tested.only(in_large_subgroups(tested, places, disclosure.minimum))
        case tasks.Test():
            return disclosed("test")
        case tasks.Predict() if disclosure.predictions:
            return images["test"]
    raise RefusalError(Code.BAD_MESSAGE)

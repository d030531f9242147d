"""The one door out of a site. docs/privacy.md describes what passes it, and a test holds it so."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.data.records import Split
from oncofed.data.signature import Signature
from oncofed.data.subgroups import places_among_listed
from oncofed.federation import tasks
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.layouts import Layouts
from oncofed.metrics import sums
from oncofed.privacy.withholding import in_large_subgroups, too_few, trains, with_common_covariates

SplitImages = Mapping[Split, Examples]


@dataclass(frozen=True)
class Disclosure:
    """What a site lets out."""

    minimum: int = 0  # patients of a class, below which it is left out of sums and scores
    predictions: bool = False  # of single images, which only a simulated site gives


def release(
    task: tasks.Task,
    images: SplitImages,
    compute: Callable[[tasks.Task, Examples], Tensors],
    disclosure: Disclosure,
    layouts: Layouts,
    signature: Signature,
) -> Tensors:
    """Computes a reply from the images that it may rest on, and checks it."""
    reply = compute(task, _images_for(task, images, disclosure, signature))
    if not layouts.fits(task, reply):
        raise RefusalError(Code.WRONG_LAYOUT)
    if not reply.is_finite():  # in a sum, it would spoil every other site's term
        raise RefusalError(Code.NOT_FINITE)
    return reply


def _images_for(
    task: tasks.Task, images: SplitImages, disclosure: Disclosure, signature: Signature
) -> Examples:
    """This alone hands test images to a task, and withholds what few patients have."""

    def without_rare_classes(split: Split) -> Examples:
        is_rare = too_few(images[split], disclosure.minimum, signature.outputs)
        return images[split].only(~is_rare[images[split].labels])

    training, covariates = images["train"], signature.covariates
    none = training.only(np.zeros(0, bool))
    may_train = trains(training, disclosure.minimum)
    match task:
        case tasks.Enrol() | tasks.Deliver():
            return none
        case tasks.DescribeAppearance():
            return training if may_train and not signature.bags else none
        case tasks.MeasureStatistics() | tasks.Train() if may_train:
            return training
        case tasks.SumCovariates(asked) if asked != covariates:
            pass
        case tasks.SumCovariates() | tasks.SumFeatures():
            return with_common_covariates(
                without_rare_classes("train"), covariates, disclosure.minimum
            )
        case tasks.SumTiles() if signature.bags:
            return without_rare_classes("train")
        case tasks.TryHeads() | tasks.Validate():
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

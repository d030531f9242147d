"""The queries that fit a lesion finder, and that test where it points."""

from dataclasses import dataclass

from oncofed.algorithms.heads.lesion_finder import patch_sums
from oncofed.algorithms.heads.triangles import triangle_size
from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.examples import Examples
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.queries.bounds import are_bounded, are_counts
from oncofed.federation.queries.contract import (
    OF_THE_HEAD,
    OF_THE_TEST,
    ApprovedStudy,
    Notice,
    WithWeights,
)
from oncofed.federation.site.site import Site
from oncofed.modalities import modality_of
from oncofed.modalities.lesions import Lesions, boxed, with_visible_box
from oncofed.models.finder import FINDER


class _FinderQuery(WithWeights):
    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return study.pooling == "lesions"

    def loaded(self, site: Site) -> Lesions:
        """Loads the query's weights, and returns the lesion modality. Refuses another model."""
        if not isinstance(lesions := modality_of(site.learner.model), Lesions):
            raise RefusalError(Code.BAD_MESSAGE)
        site.learner.load(self.weights)
        return lesions


@dataclass(frozen=True)
class SumPatches(_FinderQuery):
    """Asks for the moments of patches within and outside boxes."""

    notice = Notice(
        when="Twice in round 0, with a [lesion finder](mammograms.md)",
        parts="counts sums squares",
        meaning="The network describes each small patch of an image by hundreds or thousands of "
        "numbers. How many training images have boxes, and whether any has; the sum of each number "
        "within the boxes and outside them; and the sum of the product of each pair. No box's "
        "place or size.",
        in_review="such sums within and outside any boxes around lesions",
    )
    serves = OF_THE_HEAD

    fit: int  # which of the finder's fits the sums are for

    def examples(self, site: Site) -> Examples:
        return site.if_enough(with_visible_box(site.training_images))

    def compute(self, site: Site, examples: Examples) -> Tensors:
        lesions, learner = self.loaded(site), site.learner
        examples = examples.stained(learner.settings.stain)
        films = lesions.films_to_fit(
            examples, learner.identity, learner.of_features, learner.advance
        )
        return patch_sums(films, self.weights[FINDER])

    def layout(self, run: RunContext) -> Layout:
        width = len(self.weights.get(FINDER, ()))
        return doubles(counts=(2,), sums=(2, width), squares=(triangle_size(width),))

    def is_plausible(self, reply: Tensors) -> bool:
        return are_bounded(*reply.values()) and are_counts(reply["counts"])


@dataclass(frozen=True)
class TestMarks(_FinderQuery):
    """Asks how often the finder's first mark lies in a box, on the test images."""

    notice = Notice(
        when="At the end, with a lesion finder",
        parts="counts",
        meaning="How many test images have boxes, on how many the model's mark lies in one, and "
        "how many patients those are",
        in_review="how many test images have boxes, and on how many a lesion finder hits one",
    )
    needs_every_site = False
    family = "test"
    is_lasting = True
    serves = OF_THE_TEST

    def examples(self, site: Site) -> Examples:
        return site.if_enough(boxed(site.disclosed["test"]))

    def compute(self, site: Site, examples: Examples) -> Tensors:
        return from_numpy(counts=self.loaded(site).count_hits(examples, site.learner.identity))

    def layout(self, run: RunContext) -> Layout:
        return doubles(counts=(3,))

    def is_plausible(self, reply: Tensors) -> bool:
        films, *parts = reply["counts"].tolist()
        return are_counts(reply["counts"]) and max(parts) <= films

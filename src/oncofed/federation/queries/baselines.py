"""The queries by which an exact study sets its model against another, within sites."""

from dataclasses import dataclass

import numpy as np

from oncofed.base.seeds import derive
from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.examples import Examples
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.model_roles import Role
from oncofed.federation.queries.bounds import are_non_negative
from oncofed.federation.queries.contract import ApprovedStudy, Notice, WithWeights
from oncofed.federation.queries.testing import QueryOfTestImages, is_stored_in
from oncofed.federation.site.site import Site
from oncofed.metrics import sums


@dataclass(frozen=True)
class TrainAlone(WithWeights):
    """Has the site train a model by itself, from these first weights, and keep its predictions."""

    notice = Notice(
        when="With baselines",
        parts="",
        meaning="Nothing: the site trains a model alone, which never leaves it, and keeps that "
        "model's predictions, for `Test` and `RankPairs` to add up",
        in_review="test scores of a model that this site trains alone, but never that model",
    )
    is_of_survival = None
    is_summed = False
    is_journalled = False

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return study.baselines

    def is_well_formed(self, site: Site) -> bool:
        return self.has_the_weights_of(site)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        assert site.train_alone
        site.train_alone(self.weights)
        return Tensors()


@dataclass(frozen=True)
class RankPairs(QueryOfTestImages):
    """Asks how many pairs of test images the model ranks rightly, and any rival does."""

    notice = Notice(
        when="At the end, for an AUC within sites",
        parts="pairs",
        meaning="How many pairs of the site's test images the model ranks rightly, and how many "
        "there are, also under 1,000 random weightings of the patients; and the same for a model "
        "that it is set against",
        in_review="how many pairs of this site's test images the model ranks rightly",
    )

    rivals: tuple[Role, ...]

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return study.aim is not None or study.baselines

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        roles = self.stored, *self.rivals
        are_stored = all(is_stored_in(study, role) for role in roles)
        return self.is_part_of(study) and len(self.rivals) < 2 and are_stored

    def examples(self, site: Site) -> Examples:
        tested = site.disclosed["test"]
        if all(site.stored.has(role, tested) for role in self.rivals):
            return tested
        if site.settings.secure_aggregation and len(np.unique(tested.labels)) > 1:
            raise RefusalError(Code.BAD_MESSAGE, "a total without its pairs would show them")
        return site.no_images

    def compute(self, site: Site, examples: Examples) -> Tensors:
        rivals = (site.stored.read(role, examples) for role in self.rivals)
        models = [self.predictions(site, examples), *rivals]
        seed = derive(site.settings.seed, examples.identity)
        return from_numpy(pairs=[sums.resampled_pairs(model, seed) for model in models])

    def layout(self, run: RunContext) -> Layout:
        return doubles(pairs=(1 + len(self.rivals), sums.ROWS, len(run.signature.classes) or 1, 2))

    def is_plausible(self, reply: Tensors) -> bool:
        right, every = reply["pairs"].unbind(-1)
        return are_non_negative(reply["pairs"]) and bool((right <= every + 1e-4).all())

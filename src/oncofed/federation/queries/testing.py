"""The queries that test an exact study's model, by sums from which scores and intervals follow."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from oncofed.base.seeds import derive
from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.columns.subgroups import subgroup_indices
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.model_roles import Role
from oncofed.federation.queries.bounds import are_counts, are_non_negative
from oncofed.federation.queries.contract import OF_THE_TEST, ApprovedStudy, Notice, WithWeights
from oncofed.federation.queries.subgroups import OfSubgroups
from oncofed.federation.site.site import Site
from oncofed.federation.site.state import Accepted
from oncofed.metrics import sums
from oncofed.metrics.decision import Decision
from oncofed.metrics.scores import Predictions
from oncofed.privacy.settings import ProtectionKind
from oncofed.privacy.withholding import in_large_subgroups


def is_stored_in(study: ApprovedStudy, role: Role | None) -> bool:
    """Says whether a study may test such predictions. None stands for the final model's own."""
    if role in ("alone", "alone-with-noise"):
        return study.baselines
    is_allowed = {"seen": study.leaves_sites_out, "personal": study.personal_heads}
    # With folds, the final model has been trained on every image.
    return bool(study.folds) == bool(role) and is_allowed.get(role or "", True)


@dataclass(frozen=True)
class QueryOfTestImages(WithWeights):
    """A query that runs a model on the test images."""

    needs_every_site = False
    family = "test"
    serves = OF_THE_TEST
    is_lasting = True
    is_personal: ClassVar[bool] = False  # under the site's personal head, which stays there

    accepted: Accepted
    decision: Decision
    # Predictions that the site has kept, to be scored in the place of the model's.
    stored: Role | None = field(default=None, kw_only=True)
    of_models: str = field(default="", kw_only=True)  # a digest of those that made them

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return self.is_part_of(study) and is_stored_in(study, self.stored)

    def predictions(self, site: Site, examples: Examples) -> Predictions:
        if self.stored:
            return site.stored.read(self.stored, examples)
        model = self.weights, self.accepted, self.decision
        return site.predict(examples, *model, personal=self.is_personal)


@dataclass(frozen=True)
class Test(QueryOfTestImages):
    """Asks for sums over the test images."""

    notice = Notice(
        when="At the end",
        parts="histogram patients cells losses coarse confusion entropy pairs",
        meaning="A fine histogram of the outputs on the test images, which an exact AUC needs, and "
        "the numbers of test patients; then the counts of right and wrong calls, the summed errors "
        "and a coarser histogram, each also under 1,000 random weightings of the patients. A "
        "coordinator who has a test patient's image can find its output in these. Under masks, "
        "also how many pairs of its images the model ranks rightly.",
        in_review="histograms, and counts of right and wrong calls, on the test images",
    )

    edges: Tensor  # of the coarse bins that are resampled

    def is_well_formed(self, site: Site) -> bool:
        return self.edges.numel() <= sums.MOST_EDGES

    def examples(self, site: Site) -> Examples:
        tested = site.disclosed["test"]
        could_not_train = self.stored == "alone" and not site.stored.has("alone", tested)
        return site.no_images if could_not_train else tested

    def compute(self, site: Site, examples: Examples) -> Tensors:
        predictions = self.predictions(site, examples)
        seed = derive(site.settings.seed, examples.identity)
        totals = sums.add_up(predictions, self.edges.numpy(), seed)
        if site.settings.secure_aggregation:
            totals["pairs"] = sums.pairs_in(predictions)
        return from_numpy(**totals)

    def layout(self, run: RunContext) -> Layout:
        shapes = {name: array.shape for name, array in self._zeros(run).items()}
        if run.settings.secure_aggregation:
            shapes["pairs"] = len(run.signature.classes) or 1, 2
        return doubles(**shapes)

    def is_plausible(self, reply: Tensors) -> bool:
        return _are_test_sums(reply.without(["pairs"]))

    def _zeros(self, run: RunContext) -> sums.Sums:
        return sums.zeros(self.edges.numpy(), len(run.signature.classes))


@dataclass(frozen=True)
class TestInParts(Test):
    """A query for the sums of `Test` in each of several parts of the test images."""

    @property
    def part_names(self) -> list[str]:
        raise NotImplementedError

    def places(self, examples: Examples) -> np.ndarray:
        """Returns each image's index among the parts."""
        raise NotImplementedError

    def stacked(self, parts: list[sums.Sums]) -> sums.Sums:
        return sums.stacked(parts)

    def examples(self, site: Site) -> Examples:
        tested = site.disclosed["test"]
        return tested.only(in_large_subgroups(tested, self.places(tested), site.disclosure.minimum))

    def compute(self, site: Site, examples: Examples) -> Tensors:
        predictions, places = self.predictions(site, examples), self.places(examples)
        by_part = [
            # Resampled apart, so that no patient can be followed from one column to another.
            sums.add_up(
                predictions.only(places == place),
                self.edges.numpy(),
                derive(site.settings.seed, examples.identity, *self.purpose, name),
            )
            for place, name in enumerate(self.part_names)
        ]
        return from_numpy(**self.stacked(by_part))

    @property
    def purpose(self) -> tuple[str, ...]:
        """What its resamples are drawn for."""
        return (self.name,)

    def layout(self, run: RunContext) -> Layout:
        stacked = self.stacked([self._zeros(run)] * len(self.part_names))
        return doubles(**{name: array.shape for name, array in stacked.items()})

    def is_plausible(self, reply: Tensors) -> bool:
        by_part = sums.unstacked({name: tensor.numpy() for name, tensor in reply.items()})
        return all(_are_test_sums(from_numpy(**part)) for part in by_part)


@dataclass(frozen=True)
class TestSubgroups(OfSubgroups, TestInParts):
    """Asks for the sums of `Test` in each subgroup of one column, without the fine histogram."""

    notice = Notice(
        when="At the end, with subgroups",
        parts="patients cells losses coarse confusion entropy",
        meaning="The same, but for the fine histogram, in each subgroup of one allowed column",
        in_review="the same for each of the subgroups above",
    )

    @property
    def purpose(self) -> tuple[str, ...]:
        return (self.subgroups,)

    def places(self, examples: Examples) -> np.ndarray:
        return subgroup_indices(examples.images, self.subgroups)


@dataclass(frozen=True)
class TestPersonal(Test):
    """Asks for the sums of `Test` under the site's personal head."""

    notice = Notice(
        when="At the end, with personal heads and without masks",
        parts="histogram patients cells losses coarse confusion entropy",
        meaning="As `Test`, under the site's own version of the model, which stays at the site",
        in_review="the same under this site's personal head",
    )
    answered_under = ProtectionKind.EXACT
    is_personal = True

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return study.personal_heads


def _are_test_sums(reply: Tensors) -> bool:
    if "confusion" in reply:
        one_vs_rest = sums.against_the_rest(
            {name: tensor.numpy() for name, tensor in reply.items()}
        )
        return (
            all(_are_test_sums(from_numpy(**of_class)) for of_class in one_vs_rest)
            and are_counts(reply["confusion"])
            and are_non_negative(reply["entropy"])
            and torch.equal(reply["confusion"].sum(dim=1), reply["cells"][0, :, 2:].sum(dim=1))
        )
    by_class = reply["cells"][0].view(2, 2).sum(dim=1)
    return (
        are_counts(*reply.without(["losses"]).values())
        and are_non_negative(reply["losses"])
        and torch.equal(reply["histogram"].sum(dim=1), by_class)
        and torch.equal(reply["coarse"][0].sum(dim=1), by_class)
        and bool(reply["patients"].max() <= by_class.sum())
    )

"""The queries that test an exact study's model, by sums from which scores and intervals follow."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from oncofed.base.seeds import derive
from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.columns.subgroups import listed_subgroups, subgroup_indices
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.queries.bounds import are_counts, are_non_negative
from oncofed.federation.queries.contract import ApprovedStudy, Notice, WithWeights
from oncofed.federation.site.site import Site
from oncofed.federation.site.state import Accepted
from oncofed.metrics import sums
from oncofed.metrics.decision import Decision
from oncofed.metrics.scores import Predictions
from oncofed.privacy.settings import ProtectionKind
from oncofed.privacy.withholding import in_large_subgroups


@dataclass(frozen=True)
class QueryOfTestImages(WithWeights):
    """A query that runs a model on the test images."""

    needs_every_site = False
    family = "test"
    is_lasting = True
    is_personal: ClassVar[bool] = False  # under the site's personal head, which stays there

    accepted: Accepted
    decision: Decision

    def predictions(self, site: Site, examples: Examples) -> Predictions:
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
        return site.disclosed["test"]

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
class TestSubgroups(Test):
    """Asks for the sums of `Test` in each subgroup of one column, without the fine histogram."""

    notice = Notice(
        when="At the end, with subgroups",
        parts="patients cells losses coarse confusion entropy",
        meaning="The same, but for the fine histogram, in each subgroup of one allowed column",
        in_review="the same for each of the subgroups above",
    )

    subgroups: str  # the column with its values or edges, as in age:50,65

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return bool(study.subgroup)

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return self.subgroups in study.subgroup

    def examples(self, site: Site) -> Examples:
        tested = site.disclosed["test"]
        places = subgroup_indices(tested.images, self.subgroups)
        return tested.only(in_large_subgroups(tested, places, site.disclosure.minimum))

    def compute(self, site: Site, examples: Examples) -> Tensors:
        predictions = self.predictions(site, examples)
        places = subgroup_indices(examples.images, self.subgroups)
        by_subgroup = [
            # Resampled apart, so that no patient can be followed from one column to another.
            sums.add_up(
                predictions.only(places == place),
                self.edges.numpy(),
                derive(site.settings.seed, examples.identity, self.subgroups, name),
            )
            for place, name in enumerate(listed_subgroups(self.subgroups)[1])
        ]
        return from_numpy(**sums.stacked(by_subgroup))

    def layout(self, run: RunContext) -> Layout:
        stacked = sums.stacked([self._zeros(run)] * len(listed_subgroups(self.subgroups)[1]))
        return doubles(**{name: array.shape for name, array in stacked.items()})

    def is_plausible(self, reply: Tensors) -> bool:
        by_subgroup = sums.unstacked({name: tensor.numpy() for name, tensor in reply.items()})
        return all(_are_test_sums(from_numpy(**subgroup)) for subgroup in by_subgroup)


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

"""Masks without noise: the coordinator sees each site's counts, and of the rest exact totals."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from oncofed.base.errors import OncofedError
from oncofed.base.tensors import Tensors
from oncofed.base.wording import some_of
from oncofed.data.account import TALLIES, DataAccount
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator, InFixedPoint
from oncofed.federation.coordinator.cover import (
    single_site_class_warnings,
    without_single_site_classes,
)
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.failures import described
from oncofed.privacy.settings import check_enough_sites
from oncofed.runs.evaluation.evidence.sums import FromSums
from oncofed.runs.evaluation.evidence.totals import FromTotals
from oncofed.runs.protections.exact import Exact
from oncofed.runs.results.model import FurtherScores
from oncofed.targets import target_for


class Masked(Exact):
    """The protection of an exact study under secure aggregation."""

    simulated_aggregator = InFixedPoint
    passes_for_the_head = 2
    shows_each_site = False

    def with_terms(self, roster: Roster, terms: Mapping[str, Tensors]) -> Roster:
        roster = without_single_site_classes(roster)
        only_test = self.study.aim == "evaluation"
        check_enough_sites(sum(member.trains or only_test for member in roster.values()))
        return roster

    def with_appearances(self, roster: Roster, aggregator: Aggregator) -> Roster:
        """Adds all sites' tallies and appearance to the first site, as if they were its own."""
        summed = aggregator.total(queries.SumDescriptions(), list(roster))
        if summed.failures:
            raise OncofedError(some_of(described(summed.failures), 3, " "))
        images, sums, squares = summed.sums["appearance"]
        means = sums / images.clamp(min=1)
        deviations = (squares / images.clamp(min=1) - means**2).clamp(min=0).sqrt()
        tallies = dict(zip(TALLIES, summed.sums["tallies"].long().tolist(), strict=True))
        site, first = next(iter(roster.items()))
        appearance = torch.stack([means, deviations]).round(decimals=3)
        return roster | {site: replace(first, tallies=tallies).with_appearance(appearance)}

    def evidence(self, aggregator: Aggregator, roster: Roster) -> FromSums:
        return FromTotals(aggregator, roster)

    def guarantee(
        self, account: DataAccount, roster: Roster, *, is_simulated: bool
    ) -> tuple[FurtherScores, list[str]]:
        return {}, single_site_class_warnings(
            roster, target_for(self.study.classes, account.outcome)
        )

    @property
    def summary(self) -> str:
        return (
            "It is exact, so nothing bounds what it shows of a patient. It has secure aggregation."
        )

    def masks_for_officer(self, n_sites: int) -> str:
        rare = ["boxes"] * (self.study.pooling == "lesions")
        rare += ["patients of some subgroup"] * bool(self.study.subgroup)
        lone = f" If no other site has {', or '.join(rare)}, that total is this site's own."
        return (
            "Yes. The coordinator sees this site's counts, and of the rest only totals. That hides "
            "no patient, and a total can still show which site a patient is from."
        ) + lone * bool(rare)

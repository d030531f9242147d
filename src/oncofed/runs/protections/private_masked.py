"""Differential privacy with masks, under which sites that trust each other share the noise."""

from collections.abc import Mapping
from dataclasses import replace

from oncofed.base.tensors import Tensors
from oncofed.federation.coordinator.aggregation import InFixedPoint
from oncofed.federation.coordinator.roster import Roster
from oncofed.runs.protections.private import Private


class PrivateMasked(Private):
    """The protection of a study under both ε and secure aggregation."""

    simulated_aggregator = InFixedPoint

    def with_terms(self, roster: Roster, terms: Mapping[str, Tensors]) -> Roster:
        return {
            site: replace(member, shares_noise=bool(terms[site]["shares"]))
            for site, member in super().with_terms(roster, terms).items()
        }

    def _is_noise_shared(self, roster: Roster) -> bool:
        return any(member.shares_noise for member in roster.values())

    @property
    def summary(self) -> str:
        return (
            f"It is private, at ε = {self.budget.epsilon:g} for each patient, and has secure "
            "aggregation."
        )

    def masks_for_officer(self, n_sites: int) -> str:
        sees = "Yes. The coordinator sees this site's noisy counts, and otherwise noisy totals."
        if self.study.aim == "inspection":
            return f"{sees} This site adds all of its own noise."
        return (
            f"{sees} Once their keys are confirmed, the sites share the noise, which gives a "
            "better model where sites are many and small. The guarantee then holds even if one "
            "other site colludes with the coordinator; if all others did, ε would be "
            f"{self.budget.epsilon_alone(n_sites):.2g}."
        )

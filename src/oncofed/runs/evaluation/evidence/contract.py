"""What evidence is: whatever sites disclose of their test images, added up into scores."""

from dataclasses import dataclass, replace
from typing import Protocol

from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.failures import Failure
from oncofed.federation.model_roles import Role
from oncofed.metrics.records import Scored
from oncofed.runs.results.model import TestSummary


@dataclass(frozen=True)
class AtSites(Snapshot):
    """Stands for predictions that real sites have kept. The weights are only the final model's."""

    role: Role = "kept"
    of_models: str = ""  # a digest of the models that made them

    @classmethod
    def of(cls, model: Snapshot, role: Role, of_models: str | None = None) -> "AtSites":
        of_models = getattr(model, "of_models", "") if of_models is None else of_models
        return cls(
            model.round, model.weights, model.accepted, model.decision, None, role, of_models
        )


def role_of(model: Snapshot) -> Role | None:
    return model.role if isinstance(model, AtSites) else None


class Evidence(Protocol):
    """What sites disclose of their test images, from which a model can be scored."""

    failures: dict[str, Failure]  # of the sites that some or all scores lack

    def pooled(self, model: Snapshot) -> Scored:
        """Scores a model on all sites' images together, with intervals."""

    def summary(self, model: Snapshot) -> TestSummary:
        """Returns the pooled scores and each site's, and the checks that rest on them."""


@dataclass(frozen=True)
class TestResults:
    """The scores that every run has."""

    kept: TestSummary
    last: Scored
    averaged: Scored | None  # of the model for new sites, where each site has its own
    failures: dict[str, Failure]

    @classmethod
    def of(
        cls, evidence: Evidence, kept: Snapshot, last: Snapshot, *, has_site_models: bool
    ) -> "TestResults":
        summary = evidence.summary(kept)
        return cls(
            kept=summary,
            last=summary if kept.round == last.round else evidence.pooled(last),
            averaged=evidence.pooled(replace(kept, accepted={})) if has_site_models else None,
            failures=evidence.failures,
        )

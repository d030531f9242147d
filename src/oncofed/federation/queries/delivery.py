"""The query that ends a run."""

from dataclasses import dataclass
from typing import Any

from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.federation.queries.contract import (
    OF_THE_TEST,
    ApprovedStudy,
    Notice,
    Query,
    WithWeights,
)
from oncofed.federation.site.site import Site
from oncofed.federation.site.state import Accepted
from oncofed.models.file import Metadata
from oncofed.privacy.settings import ProtectionKind


@dataclass(frozen=True)
class Deliver(WithWeights):
    """Gives the site the final model."""

    notice = Notice(
        when="At the end",
        parts="",
        meaning="Nothing: the site receives the model. In a private study it takes one model only, "
        "and its reply does not wait for that to be run on any image.",
    )
    is_of_survival = None
    answered_under = ProtectionKind.ANY
    is_summed = False
    needs_every_site = False
    is_lasting = True
    serves = OF_THE_TEST

    accepted: Accepted
    metadata: Metadata
    personal_heads: bool = False  # the site also keeps a model with its personal head

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return study.personal_heads or not self.personal_heads

    def compute(self, site: Site, examples: Examples) -> Tensors:
        weights, personal = site.own_model(self.weights, self.accepted), None
        if self.personal_heads and (head := site.personal_head(weights)):
            role = f"for {site.name} only"
            if head.shared_share is not None:
                role += f", whose head is {head.shared_share:.0%} the shared one"
            metadata = self.metadata.with_decision(head.decision, role)
            summed = site.learner.model.with_head(head.tensors).features_summed
            personal = weights | head.tensors, metadata.with_features_summed(summed)
        if site.keep_model:
            site.keep_model((weights, self.metadata), personal)
        return Tensors()


@dataclass(frozen=True)
class ShareResults(Query):
    """Gives the site the joint results, from which it draws the joint report by itself."""

    notice = Notice(
        when="At the end, and after each external evaluation",
        parts="",
        meaning="Nothing: the site receives the joint results",
    )
    is_of_survival = None
    answered_under = ProtectionKind.ANY
    serves = OF_THE_TEST
    is_summed = False
    needs_every_site = False
    is_journalled = False

    results: dict[str, Any]  # as metrics.json holds them
    evaluations: list[dict[str, Any]]

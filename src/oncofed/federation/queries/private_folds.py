"""The queries that hand a private study's solved head back to a site, with the totals behind it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from oncofed.algorithms.heads.private_head import Solution
from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.federation.layouts import doubles, layout_of
from oncofed.federation.model_roles import ABLATIONS, Role
from oncofed.federation.queries.contract import ApprovedStudy, Notice, WithWeights
from oncofed.federation.queries.noisy_scores import rivals_in
from oncofed.federation.queries.private_head import (
    SumContrasts,
    SumDirections,
    contrasts_at,
    sent_by,
)
from oncofed.federation.site.further_heads import FurtherHeads
from oncofed.federation.site.site import Site
from oncofed.metrics import noisy
from oncofed.metrics.decision import Decision
from oncofed.privacy.settings import ProtectionKind


class WithSolution(WithWeights):
    rests_on = SumDirections, SumContrasts

    solution: Tensors  # the fields of a `Solution`

    def has_a_solution_for(self, site: Site) -> bool:
        """Checks its shapes, since an odd one could fail on some patients only."""
        classes, inputs = site.signature.outputs, (self.width,)
        n_features = self.width - sum(site.signature.covariate_widths)
        n_axes = len(torch.atleast_1d(self.solution.get("shrinkage_axes", torch.zeros(0))))
        expected = doubles(
            **dict.fromkeys(("contrasts", "shrinkage"), (classes, *inputs)),
            **dict.fromkeys(("sums", "scales", "variances", "lengths"), inputs),
            **dict.fromkeys(("counts", "rates"), (classes,)),
            shrinkage_axes=(min(n_axes, n_features + 1), n_features),
        )
        return layout_of(self.solution) == expected

    def heads_at(self, site: Site) -> FurtherHeads:
        site.learner.load(self.weights)
        solution, sent = Solution(**self.solution), sent_by(site, SumContrasts)
        term_of = partial(
            contrasts_at,
            site,
            shrinkage_axes=solution.shrinkage_axes,
            pooled=solution.rates,
            hazard=sent.number("hazard") if sent and "hazard" in sent else 0,
        )
        return FurtherHeads(site, solution, sent, term_of)


@dataclass(frozen=True)
class KeepFurtherHeads(WithSolution):
    """Has the site predict its test images by heads that did not see them, and keep the results."""

    notice = Notice(
        when="Before the test, with folds or baselines",
        parts="",
        meaning="Nothing: the site receives the head's noisy totals, solves further heads from "
        "them, and keeps their predictions, for the counts below",
    )
    is_of_survival = None
    answered_under = ProtectionKind.WITH_NOISE
    is_summed = False
    is_lasting = True

    solution: Tensors
    decision: Decision
    roles: tuple[Role, ...]

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return bool(study.folds or rivals_in(study))

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return self.is_part_of(study) and self.roles == self.roles_in(study)

    @staticmethod
    def roles_in(study: ApprovedStudy) -> tuple[Role, ...]:
        return ("kept", *rivals_in(study)) if study.folds else rivals_in(study)

    def is_well_formed(self, site: Site) -> bool:
        lengths = {len(self.decision.shifts), len(self.decision.thresholds)}
        has_a_decision = lengths == {len(site.signature.classes)}
        return has_a_decision and self.has_the_weights_of(site) and self.has_a_solution_for(site)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        heads, tested = self.heads_at(site), site.images["test"]
        decision = site.signature.target.decided(self.decision)
        for role in self.roles:
            logits = torch.from_numpy(self._logits(role, heads, tested))
            as_decided = site.signature.head_solver.from_class_rows(logits.T).numpy().T
            predictions = noisy.predictions_of(as_decided, tested.labels, tested.groups, decision)
            site.stored.keep(role, tested.images, predictions, self.decision.threshold)
        return Tensors()

    def _logits(self, role: Role, heads: FurtherHeads, tested: Examples) -> np.ndarray:
        leaves_sites_out, has_folds = "seen" in self.roles, "kept" in self.roles  # see `roles_in`
        if role == "kept" and leaves_sites_out:
            return heads.without_the_site(tested)
        heads = heads.of_the_site() if role == "alone-with-noise" else heads
        if role in ABLATIONS:
            heads = heads.reading_only(covariates=role == "covariates-alone")
        return heads.without_each_patient(tested) if has_folds else heads.as_it_is(tested)

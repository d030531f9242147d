"""The queries that test an exact study's model of survival. `metrics/survival/` explains them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.columns.subgroups import subgroup_indices
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.model_roles import ABLATIONS, Role
from oncofed.federation.queries.bounds import are_bounded, are_counts, are_non_negative
from oncofed.federation.queries.contract import ApprovedStudy, Notice, WithWeights
from oncofed.federation.queries.subgroups import OfSubgroups
from oncofed.federation.queries.testing import QueryOfTestImages
from oncofed.federation.site.site import Site
from oncofed.metrics.decision import Decision
from oncofed.metrics.survival import concordance
from oncofed.metrics.survival.follow_up import FollowUp
from oncofed.metrics.survival.hazard_ratios import hazard_terms, n_coefficients
from oncofed.metrics.survival.life_table import EXACT_ENDS, N_RISK_BINS, binned_counts
from oncofed.privacy.withholding import in_large_subgroups, with_rare_categories_blank


def exact_rivals_in(study: ApprovedStudy) -> tuple[Role, ...]:
    """Returns the predictions that an exact study of survival sets its own against."""
    wanted: dict[Role, bool] = {"alone": study.baselines}
    wanted |= dict.fromkeys(ABLATIONS, bool(study.covariate) and study.aim != "evaluation")
    return tuple(role for role, is_wanted in wanted.items() if is_wanted)


@dataclass(frozen=True)
class KeepRisks(WithWeights):
    """Has the site predict one fit's test images with a model of survival, and keep the result."""

    notice = Notice(
        when="After each fit, for survival",
        parts="",
        meaning="Nothing: the site keeps a model's predictions, for `TestRisks` to add up",
    )
    is_of_survival = True
    is_summed = False
    is_journalled = False

    decision: Decision
    role: Role

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return self.role in ("kept", *ABLATIONS)

    def is_well_formed(self, site: Site) -> bool:
        is_of_its_fold = bool(site.stored.fit) or not any(
            i.fold for i in site.images["test"].images
        )
        return is_of_its_fold and self.has_the_weights_of(site)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        tested = site.images["test"]
        site.stored.keep(
            self.role, tested.images, site.predict(tested, self.weights, {}, self.decision)
        )
        return Tensors()


class _SurvivalTest(QueryOfTestImages):
    is_of_survival = True

    def examples(self, site: Site) -> Examples:
        return site.disclosed["test"]

    def follow_up(self, site: Site, examples: Examples) -> FollowUp:
        return FollowUp.of(self.predictions(site, examples), examples.times)

    def is_plausible(self, reply: Tensors) -> bool:
        return all(map(are_non_negative, reply.values()))


@dataclass(frozen=True)
class TestRisks(_SurvivalTest):
    """Asks for the sums behind the c-index, the AUC at the horizon and the life table."""

    notice = Notice(
        when="At the end, for survival",
        parts="pairs at_horizon sizes table",
        meaning="How many pairs of test patients each model ranks rightly, with the sums that give "
        "that an interval. The numbers of test images, patients and events. How many patients of "
        "each range of risk had the event, or were censored, in each twelfth of the horizon. A "
        "coordinator who has a test patient's image may find that patient in this table.",
        in_review="how many pairs of test patients the model ranks rightly; and a table of the "
        "test patients by risk, by event, and by time of follow-up in twelfths of the horizon",
    )

    rivals: tuple[Role, ...]

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return super().is_in_scope(study) and self.rivals == exact_rivals_in(study)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        kept, horizon = self.follow_up(site, examples), site.signature.outcome.horizon
        rivals = (
            FollowUp.of(site.stored.read(role, examples), examples.times)
            if role in ABLATIONS or site.stored.has(role, examples)
            else kept.without_a_model()
            for role in self.rivals
        )
        table = binned_counts(kept.by_patient()[0], horizon)
        return from_numpy(**concordance.site_sums([kept, *rivals], horizon), table=table)

    def layout(self, run: RunContext) -> Layout:
        pairs, table = (3 + len(self.rivals),) * 2, (2, N_RISK_BINS, len(EXACT_ENDS) + 1, 2)
        return doubles(pairs=pairs, at_horizon=(3, 3), sizes=(3,), table=table)

    def is_plausible(self, reply: Tensors) -> bool:
        return super().is_plausible(reply) and are_counts(reply["sizes"], reply["table"])


@dataclass(frozen=True)
class TestRisksInSubgroups(OfSubgroups, _SurvivalTest):
    """Asks for the sums behind the c-index, in each subgroup of one column."""

    notice = Notice(
        when="At the end, for survival with subgroups",
        parts="pairs at_horizon sizes",
        meaning="The same, but for the table, in each subgroup of one allowed column",
        in_review="those pairs again, for each of the subgroups above",
    )

    def examples(self, site: Site) -> Examples:
        """Leaves out each subgroup whose events are too few to be shown."""
        tested, minimum = site.disclosed["test"], site.disclosure.minimum
        places, has_event = subgroup_indices(tested.images, self.subgroups), tested.labels > 0
        is_shown = in_large_subgroups(tested, places, minimum) & has_event
        return tested.only(np.isin(places, places[is_shown]) | (not minimum))

    def compute(self, site: Site, examples: Examples) -> Tensors:
        kept, horizon = self.follow_up(site, examples), site.signature.outcome.horizon
        places = subgroup_indices(examples.images, self.subgroups)
        parts = (kept.only(places == place) for place in range(len(self.part_names)))
        return Tensors.stack([from_numpy(**concordance.site_sums([p], horizon)) for p in parts])

    def layout(self, run: RunContext) -> Layout:
        n = len(self.part_names)
        return doubles(pairs=(n, 3, 3), at_horizon=(n, 3, 3), sizes=(n, 3))


@dataclass(frozen=True)
class TestHazards(_SurvivalTest):
    """Asks for one step towards the hazard ratios of the test patients."""

    notice = Notice(
        when="At the end, for survival, about five times",
        parts="terms",
        meaning="Sums over the test patients' events, from which the hazard ratios of the risk "
        "groups and of any covariates follow",
        in_review="sums over the test patients' events, which give hazard ratios",
    )

    coefficients: Tensor

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        is_adjusted = len(self.coefficients) > n_coefficients(0)
        return super().is_in_scope(study) and is_adjusted == (
            ABLATIONS[0] in exact_rivals_in(study)
        )

    def is_well_formed(self, site: Site) -> bool:
        widths = 0, sum(site.signature.covariate_widths)
        return self.coefficients.shape in {(n_coefficients(width),) for width in widths}

    def compute(self, site: Site, examples: Examples) -> Tensors:
        of_image, inputs = None, np.zeros((len(examples), 0))
        if len(self.coefficients) > n_coefficients(0):
            of_image = FollowUp.of(site.stored.read(ABLATIONS[0], examples), examples.times)
            covariates, minimum = site.signature.covariates, site.disclosure.minimum
            values = torch.from_numpy(with_rare_categories_blank(examples, covariates, minimum))
            site.learner.load(self.weights)
            inputs = site.learner.model.covariates(values.to(site.learner.device)).cpu().numpy()
        kept = self.follow_up(site, examples)
        return from_numpy(terms=hazard_terms(kept, of_image, inputs, self.coefficients.numpy()))

    def layout(self, run: RunContext) -> Layout:
        return doubles(terms=(1 + len(self.coefficients), len(self.coefficients)))

    def is_plausible(self, reply: Tensors) -> bool:
        return are_bounded(reply["terms"])

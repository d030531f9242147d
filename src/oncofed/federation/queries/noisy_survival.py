"""The queries that test a private study's model of survival, by a few noisy counts."""

from dataclasses import dataclass

import numpy as np

from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.model_roles import Role
from oncofed.federation.queries.contract import ApprovedStudy, Notice
from oncofed.federation.queries.noisy_scores import CountSubgroupScores, CountTestScores, rivals_in
from oncofed.federation.site.site import Site
from oncofed.metrics.scores import Predictions
from oncofed.metrics.survival import noisy
from oncofed.metrics.survival.follow_up import FollowUp
from oncofed.metrics.survival.life_table import NOISY_ENDS
from oncofed.privacy.budget import Purpose, patient_weights


def _follow_up(predictions: Predictions, examples: Examples) -> FollowUp:
    """Takes any risks at all, since an error would tell of a patient."""
    risks = np.nan_to_num(predictions.probabilities).clip(0, 1)
    calls = risks, predictions.predicted
    return FollowUp(examples.times, examples.labels, *calls, examples.groups, predictions.sites)


@dataclass(frozen=True)
class CountFollowUp(CountTestScores):
    """Asks for a small life table of the test patients."""

    notice = Notice(
        when="At the end, for survival",
        parts="table risks",
        meaning="How many test patients of each risk group had the event, or were censored, in "
        "each of four spans of time; and the sum of each group's risks",
        in_review="how many test patients of each risk group had the event, or were censored, in "
        "four spans of time",
    )
    is_of_survival = True

    def compute(self, site: Site, examples: Examples) -> Tensors:
        kept, weights = self.follow_up(site, examples), patient_weights(examples.groups)
        return from_numpy(**noisy.table(kept, weights, site.signature.outcome.horizon))

    def follow_up(self, site: Site, examples: Examples) -> FollowUp:
        return _follow_up(self.predictions(site, examples), examples)

    def layout(self, run: RunContext) -> Layout:
        return doubles(table=(2, 1, len(NOISY_ENDS) + 1, 2), risks=(2, 1))


@dataclass(frozen=True)
class CountConcordance(CountFollowUp):
    """Asks how well the model ranks pairs of the site's test patients, and how well others do."""

    notice = Notice(
        when="At the end, for survival",
        parts="ranks at_horizon",
        meaning="In how many pairs of test patients one is known to have fared worse; and for each "
        "of up to four models, the correctly ranked pairs minus the wrongly ranked ones",
        in_review="how well the model ranks this site's test patients, and how well the models "
        "that it is set against do",
    )

    rivals: tuple[Role, ...]

    @property
    def purpose(self) -> Purpose:
        return "ranks"

    @property
    def roles(self) -> tuple[Role, ...]:
        return *super().roles, *self.rivals

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return super().is_in_scope(study) and self.rivals == rivals_in(study)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        rivals = (_follow_up(site.stored.read(role, examples), examples) for role in self.rivals)
        models, weights = (
            [self.follow_up(site, examples), *rivals],
            patient_weights(examples.groups),
        )
        return from_numpy(**noisy.both_ranks(models, weights, site.signature.outcome.horizon))

    def layout(self, run: RunContext) -> Layout:
        return doubles(ranks=(2 + len(self.rivals),), at_horizon=(2,))


@dataclass(frozen=True)
class CountSubgroupConcordance(CountFollowUp, CountSubgroupScores):
    """Asks how well the model ranks the pairs within each subgroup of one column."""

    notice = Notice(
        when="At the end, for survival with subgroups",
        parts="ranks",
        meaning="The same for one model, in each subgroup of one allowed column",
        in_review="how well it ranks them in each of the subgroups above",
    )

    def compute(self, site: Site, examples: Examples) -> Tensors:
        kept, weights = self.follow_up(site, examples), patient_weights(examples.groups)
        rows = self.masks(examples)
        return from_numpy(ranks=np.array([noisy.ranks([kept.only(r)], weights[r]) for r in rows]))

    def layout(self, run: RunContext) -> Layout:
        return doubles(ranks=(len(self.part_names), 2))

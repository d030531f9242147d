"""Differential privacy without masks: each site adds all of its own noise."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.account import DataAccount
from oncofed.data.records import Split
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.cox import PrivateCoxCoordinator
from oncofed.federation.coordinator.private_rounds import PrivateCoordinator
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.coordinator.rounds import Coordinator
from oncofed.federation.queries.noisy_scores import rivals_in
from oncofed.federation.site.disclosure import Disclosure, SplitImages
from oncofed.federation.site.private import PrivateSite, count_patients
from oncofed.privacy.accountant import epsilon_of, max_membership_tpr, noise_std_for
from oncofed.privacy.budget import Budget, SiteNoise, noisy_counts
from oncofed.runs.evaluation.evidence.noisy_counts import FromNoisyCounts
from oncofed.runs.evaluation.evidence.sums import FromSums
from oncofed.runs.protections.contract import Protection, Randomness
from oncofed.runs.protections.sample_size import check_enough_patients
from oncofed.runs.results.model import FurtherScores
from oncofed.runs.results.one_model import Privacy
from oncofed.study.schema import Study
from oncofed.targets.contract import Target

_PATIENT_AT_TWO_SITES = (
    "A patient at two sites goes unnoticed, counts twice, and is protected less."
)


def budget_of(study: Study) -> Budget:
    assert study.epsilon
    budget = Budget(study.epsilon, study.delta, study.rounds, study.head == "closed-form")
    budget = replace(
        budget, hazard_share=0.07 * study.is_of_survival, n_outcomes=len(study.label_columns) or 1
    )
    if study.aim is None:  # a simulation's scores have no noise, and its folds are runs
        return budget
    if study.aim == "inspection":
        return replace(budget, counts_share=0.15, agreement_share=0.3, has_whole_noise_in_head=True)
    compares_heads = study.baselines or study.leaves_sites_out
    return replace(
        budget,
        # An evaluation may be of one small site, which a count lost in its noise would turn away.
        counts_share=0.1 if study.aim == "evaluation" else budget.counts_share,
        agreement_share=0.08 * budget.solves_head,
        tested_share=0.4 if study.folds else 0,
        has_ranks=compares_heads or study.is_of_survival,
        n_subgroup_columns=len(study.subgroup),
        has_units=bool(study.unit),
        has_whole_noise_in_head=compares_heads,
    )


class Private(Protection):
    """The protection of a study under ε, without secure aggregation."""

    site_type = PrivateSite
    passes_for_the_head = 3
    enrols_in_turn = False

    @property
    def budget(self) -> Budget:
        return budget_of(self.study)

    def disclosure(
        self,
        images: SplitImages,
        n_classes: int,
        randomness: Randomness,
        left_out: Collection[tuple[Split, int]] = (),
    ) -> Disclosure:
        """Draws the site's noisy counts, once. It leaves no class out, since noise hides any."""
        patients, budget = count_patients(images, n_classes), self.budget
        if budget.tested_share:  # the same patients, who may be counted only once
            patients[1:] = 0
        drawn = randomness.once(
            lambda: from_numpy(counts=noisy_counts(patients, budget, randomness.source("counts")))
        )
        counts = drawn["counts"].numpy()
        counts = np.outer([1, 0, 1], counts[0]) if budget.tested_share else counts
        noise = SiteNoise(budget, counts, randomness.source)
        minimum, by_events = self.study.min_class_images, self.study.is_of_survival
        return Disclosure(minimum, noise=noise, goes_by_events=by_events)

    def coordinator(self, aggregator: Aggregator, roster: Roster) -> Coordinator:
        kind = PrivateCoxCoordinator if self.study.is_of_survival else PrivateCoordinator
        return kind(aggregator, roster, self.budget, self.study)

    def with_terms(self, roster: Roster, terms: Mapping[str, Tensors]) -> Roster:
        study = self.study
        if study.validation_share or not (study.classes or study.is_of_survival):
            return roster
        return {site: member.without_validation() for site, member in roster.items()}

    def check_sample_size(self, roster: Roster, target: Target) -> None:
        check_enough_patients(self.study, self.budget, roster, target)

    def evidence(self, aggregator: Aggregator, roster: Roster) -> FromSums:
        return FromNoisyCounts(aggregator, roster, self.budget, rivals_in(self.study))

    def real_account(self, account: DataAccount, roster: Roster) -> DataAccount:
        with_ids = (member for member in roster.values() if member.tallies["images_with_patient"])
        changes = {
            "counts_patients": True,
            "groups": account.images,
            "images_with_patient": sum(int(member.counts.sum()) for member in with_ids),
            "notes": [_PATIENT_AT_TWO_SITES],
        }
        return account.model_copy(update=changes)

    def guarantee(
        self, account: DataAccount, roster: Roster, *, is_simulated: bool
    ) -> tuple[FurtherScores, list[str]]:
        budget, delta, warnings = self.budget, self.study.delta, []
        has_patients = account.images_with_patient == account.images
        if not has_patients:
            warnings.append(
                "Some images have no patient ID, so the guarantee holds for each of those images, "
                "and not for its patient. Give a table with a patient column."
            )
        if delta * account.groups >= 1:
            warnings.append(
                f"--delta {delta:g} is not below one in {account.groups:,} patients, and would "
                "allow some of them to be exposed. Lower it."
            )
        is_shared = self._is_noise_shared(roster)
        privacy = Privacy(
            epsilon=round(epsilon_of(noise_std_for(budget.epsilon, delta), delta), 4),
            delta=delta,
            unit="patient" if has_patients else "image",
            shared_noise=is_shared,
            epsilon_alone=round(budget.epsilon_alone(len(roster) if is_shared else 1), 4),
            simulated=is_simulated,
        )
        return {"privacy": privacy}, warnings

    def _is_noise_shared(self, roster: Roster) -> bool:
        return False

    @property
    def summary(self) -> str:
        return (
            f"It is private, at ε = {self.budget.epsilon:g} for each patient, and has no secure "
            "aggregation."
        )

    @property
    def noise_for_officer(self) -> str:
        epsilon, delta = self.budget.epsilon, self.budget.delta
        share = max_membership_tpr(epsilon, delta)
        meaning = (
            "That is so weak that it promises almost nothing: judge it as an exact study."
            if share > 0.9
            else "A test of whether someone is a patient here, which wrongly says yes for 1% of "
            f"other people, finds at most {math.ceil(1000 * share) / 10:g}% of the patients."
        )
        return (
            f"Differential privacy, at ε = {epsilon:g} and δ = {delta:g}. {meaning} An image "
            "without a patient ID is protected only by itself."
        )

    def masks_for_officer(self, n_sites: int) -> str:
        return "No. The coordinator sees this site's own noisy numbers."

"""A study's budget under ε, and the guarantee that its results then state."""

from oncofed.data.account import DataAccount
from oncofed.federation.coordinator.roster import Roster
from oncofed.privacy.accountant import deviation_for, epsilon_of
from oncofed.privacy.budget import Budget
from oncofed.runs.results.model import Privacy
from oncofed.study.schema import Study


def budget_of(study: Study) -> Budget:
    assert study.epsilon
    return Budget(study.epsilon, study.delta, study.rounds, study.head == "closed-form")


def guarantee_of(
    study: Study, account: DataAccount, roster: Roster, *, is_simulated: bool
) -> tuple[Privacy, list[str]]:
    """With any warnings."""
    budget, warnings = budget_of(study), []
    has_patients = account.images_with_patient == account.images
    if not has_patients:
        warnings.append(
            "Some images have no patient ID, so the guarantee holds for each of those images, and "
            "not for its patient. Give a table with a patient column."
        )
    if study.delta * account.groups >= 1:
        warnings.append(
            f"--delta {study.delta:g} is not below one in {account.groups:,} patients, and would "
            "allow some of them to be exposed. Lower it."
        )
    is_shared = study.secure_aggregation and any(m.shares_noise for m in roster.values())
    privacy = Privacy(
        epsilon=round(epsilon_of(deviation_for(budget.epsilon, study.delta), study.delta), 4),
        delta=study.delta,
        unit="patient" if has_patients else "image",
        shared_noise=is_shared,
        epsilon_alone=round(budget.epsilon_alone(len(roster) if is_shared else 1), 4),
        simulated=is_simulated,
    )
    return privacy, warnings

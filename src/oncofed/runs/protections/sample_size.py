"""Judges from the noisy counts whether a private study is worth the rest of its budget.

Noise of a given size swamps few patients, and not many. So what counts is the ratio of the patients
in a class to the standard deviation of the noise in a total. `benchmarks/sample_size.py` measures
what each ratio gives.
"""

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.progress import announce
from oncofed.base.wording import listed
from oncofed.federation.coordinator.roster import Roster, noise_in_total
from oncofed.privacy.budget import Budget
from oncofed.study.schema import Study
from oncofed.targets.contract import Target

_LEAST_TO_TRAIN = 20  # below this ratio, the noise takes over a third of a model's lead over chance
_AMPLE_TO_TRAIN = 2  # times that
_LEAST_TO_TEST = 10  # below this one, a model with an AUC of 0.9 is hardly ever told from chance
_AMPLE_TO_TEST = 20  # and from this one on, nearly always


def check_enough_patients(study: Study, budget: Budget, roster: Roster, target: Target) -> None:
    """Says how many patients there seem to be, and stops the study if they are too few."""
    members = roster.values()
    n_sharing_sites = len(roster) if study.secure_aggregation else 1
    training, _, test = _estimate_patients(study, budget, roster)
    in_head = 1 if budget.has_whole_noise_in_head else n_sharing_sites
    to_train = (
        _LEAST_TO_TRAIN
        * (study.aim != "evaluation")
        * noise_in_total(budget, "both" if budget.solves_head else "scores", members, in_head)
    )
    noise = noise_in_total(budget, "scores", members, n_sharing_sites)
    by_class = zip(training if to_train else test, target.label_phrases, strict=True)
    patients = listed(f"{number:.0f} patients {kind}" for number, kind in by_class)
    in_test = listed(f"{number:.0f}" for number in test)
    estimate = f"By the noisy counts, training has about {patients}, and the test about {in_test}."
    if study.folds or not to_train:
        estimate = f"By the noisy counts, there are about {patients}."
    if _effective_size(training) >= to_train and _effective_size(test) >= _LEAST_TO_TEST * noise:
        is_short = {
            "the noise will weaken the model": _effective_size(training)
            < _AMPLE_TO_TRAIN * to_train,
            "the joint test will be rough": _effective_size(test) < _AMPLE_TO_TEST * noise,
        }
        doubts = listed(doubt for doubt, holds in is_short.items() if holds)
        announce(f"{estimate} That is enough to go on{f', but {doubts}' if doubts else ''}.")
        return
    needed = f"a useful test takes about {_LEAST_TO_TEST * noise:.0f} of each class"
    if to_train:
        needed = (
            f"a useful model takes about {to_train:.0f} of each class in training, and a useful "
            f"test {_LEAST_TO_TEST * noise:.0f}"
        )
    problem = f"{estimate} That is too few for the noise at ε = {study.epsilon:g}: {needed}."
    if study.allow_few_patients:
        log.warning(problem)
        return
    raise OncofedError(
        f"{problem} The study has stopped, and has spent only ε = {budget.epsilon_of_counts:g}, "
        "on those counts. You can:\n"
        + "\n".join(f"  - {choice}" for choice in _choices(study, roster))
    )


def _estimate_patients(study: Study, budget: Budget, roster: Roster) -> np.ndarray:
    """Estimates the (splits, classes) patients of all sites together.

    The test's own counts are small beside their noise, so all three splits inform each, by least
    squares. That fails for sites whose tables give a split of their own, which shows as a misfit.
    """
    counts = np.sum([member.counts for member in roster.values()], axis=0)
    if study.folds or study.aim == "evaluation":  # every patient is tested
        return counts
    held_out = study.validation_share, study.test_share
    shares = np.array([1 - sum(held_out), *held_out])
    fitted = np.outer(shares, shares @ counts / (shares @ shares))
    noise = budget.noise_std("counts") * len(roster) ** 0.5
    return fitted if np.abs(fitted - counts)[[0, 2]].max() <= 3 * noise + 1 else counts


def _effective_size(patients: np.ndarray) -> float:
    """Returns the size of two equal classes that noise would disturb as it does the two largest."""
    largest = np.sort(patients)[-2:].clip(1e-9)
    return float(np.mean(largest**-2.0) ** -0.5)


def _choices(study: Study, roster: Roster) -> list[str]:
    alone = [site for site, member in roster.items() if not member.shares_noise]
    sharing = (
        f"have the officers of {listed(alone)} confirm the roster, so that the sites share the "
        "noise, and run this command again;"
    )
    return [
        *[sharing] * bool(alone),
        "bring more sites or more patients;",
        "raise --epsilon, which protects each patient less;",
        "add --exact, which protects no patient, and which each site must allow;",
        "or spend the rest all the same, with --allow-few-patients.",
    ]

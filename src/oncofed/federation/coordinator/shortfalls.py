"""Says what training and validation lack because sites withhold their small classes."""

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.federation.coordinator.roster import Roster
from oncofed.metrics.balance import Balance
from oncofed.privacy.settings import PrivacySettings
from oncofed.privacy.withholding import withheld
from oncofed.targets.contract import Target

CONFOUNDED = (
    "After what sites withheld, validation would set one site's class against another site's, and "
    "so reward recognising the site. It chooses nothing: the head has its usual penalty, the last "
    "round is kept, and the threshold is the model's own. A larger --validation-share cures that."
)


def is_validation_confounded(trainers: Roster) -> bool:
    """Says whether withholding has left validation with classes that lie at different sites."""
    disclosed = np.array([member.disclosed_in("validation") for member in trainers.values()])
    has_withheld = any(member.withheld_in("validation").any() for member in trainers.values())
    has_classes = np.count_nonzero(disclosed.sum(axis=0)) > 1
    return bool(has_withheld and has_classes and not Balance.of(disclosed).within_sites)


def check_classes_are_disclosed(trainers: Roster, settings: PrivacySettings) -> None:
    """Refuses a run in which withholding leaves only one class to train on."""
    enrolled, disclosed = _training_totals(trainers)
    if np.count_nonzero(disclosed) < 2 <= np.count_nonzero(enrolled):
        why = "too few patients" + ", or that one site alone has" * settings.secure_aggregation
        raise OncofedError(
            f"There is nothing to learn, since the sites withhold each class that has {why}. "
            "Bring sites with more patients, or lower --min-class-images."
        )


def withheld_by_site(trainers: Roster, target: Target, settings: PrivacySettings) -> dict[str, str]:
    """Returns a warning for each site that withholds training or validation images."""
    warnings, are_noisy = {}, bool(settings.epsilon)
    for site, member in trainers.items():
        counts = {"sums and updates": member.below_minimum_in("train")}
        if target.has_threshold or not are_noisy:  # or else nothing is validated
            counts["validation scores"] = member.below_minimum_in("validation")
        for warning in withheld(site, counts, member.minimum, target, are_noisy=are_noisy):
            warnings[site] = warning
    return warnings


def withholding_warnings(trainers: Roster, target: Target, settings: PrivacySettings) -> list[str]:
    """Returns a warning for each site that withholds images, and for each class that is lost."""
    return list(withheld_by_site(trainers, target, settings).values()) + [
        f"All training images {phrase} were withheld, so that class cannot be learnt."
        for phrase, enrolled, disclosed in zip(
            target.label_phrases, *_training_totals(trainers), strict=True
        )
        if enrolled and not disclosed
    ]


def _training_totals(trainers: Roster) -> np.ndarray:
    """Returns each class's training images at all sites, and then those that are disclosed."""
    return np.sum([(m.counts_in("train"), m.disclosed_training) for m in trainers.values()], axis=0)

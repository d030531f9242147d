"""Refuses what cannot be combined with secure aggregation or with ε."""

from dataclasses import dataclass
from typing import Literal

from oncofed.base.errors import OncofedError
from oncofed.privacy.settings import PrivacySettings
from oncofed.study.settings import StudySettings

_Flag = Literal["secure-aggregation", "epsilon"]


@dataclass(frozen=True)
class Conflict:
    """A setting that a protection rules out."""

    applies: object  # true if the study has that setting
    other: str  # the setting, as the user would write it
    reason: str
    cure: str = "Leave that setting out."


class ConflictError(OncofedError):
    """A study asks for a protection, and for something that it rules out."""

    def __init__(self, protection: _Flag, conflict: Conflict) -> None:
        other, reason, cure = conflict.other, conflict.reason, conflict.cure
        super().__init__(f"--{protection} cannot be combined with {other}: {reason} {cure}")
        self.protection, self.conflict = protection, conflict

    def __reduce__(self) -> tuple[type, tuple[_Flag, Conflict]]:  # for a worker to send it back
        return ConflictError, (self.protection, self.conflict)


def check_protections(study: StudySettings) -> None:
    if study.exact and study.epsilon:
        raise OncofedError("--exact means no noise, and --epsilon asks for noise. Keep one.")
    for name in ("delta", "clip_norm"):
        if not study.epsilon and getattr(study, name) != PrivacySettings.model_fields[name].default:
            cure = "Keep either it or --exact" if study.exact else "Add --epsilon, or leave it out"
            raise OncofedError(
                f"--{name.replace('_', '-')} is a setting of differential privacy. {cure}."
            )
    if study.epsilon:
        refuse_conflicts("epsilon", _with_noise(study))
    if study.secure_aggregation:
        refuse_conflicts("secure-aggregation", _with_secure_aggregation(study))


def refuse_conflicts(protection: _Flag, conflicts: list[Conflict]) -> None:
    for conflict in conflicts:
        if conflict.applies:
            raise ConflictError(protection, conflict)


def _with_secure_aggregation(study: StudySettings) -> list[Conflict]:
    return [
        Conflict(
            study.method.implementation.needs_single_updates,
            f"--method {study.method}",
            "that reads each site's own update.",
            "Choose a method that needs only sums.",
        ),
        Conflict(study.compress, "--compress", "updates in four bits do not add up under masks."),
        Conflict(
            study.participation < 1,
            "a --participation below 1",
            "totals over changing sets of sites could be subtracted from each other.",
        ),
        Conflict(
            study.epsilon and study.rounds and (study.method != "fedavg" or study.local_epochs > 1),
            "--epsilon and either a --method or --local-epochs",
            "sites then share the noise, and so take no steps of their own. Each round is one step "
            "on all patients.",
            "Leave those two out.",
        ),
    ]


def _with_noise(study: StudySettings) -> list[Conflict]:
    on_validation = "every look at the validation scores would cost privacy."
    return [
        Conflict(study.pooling == "lesions", "--boxes", "the finder's sums have no noise."),
        Conflict(study.keep != "last", "--keep best", on_validation, "Use --keep last."),
        Conflict(study.patience, "--patience", on_validation, "Use --patience 0."),
        Conflict(
            study.batchnorm != "frozen",
            f"--batchnorm {study.batchnorm}",
            "its statistics mix patients.",
            "Use --batchnorm frozen.",
        ),
        *map(_unless_bounded, study.covariate),
        Conflict(
            study.head_strength,
            "--head-strength",
            "the head's penalty follows from the noise.",
            "Remove it from the command or the file.",
        ),
        Conflict(
            study.method == "scaffold" and getattr(study, "control", None) == "full-gradient",
            "--control full-gradient",
            "that gradient has no noise.",
            "Use --control mean-gradient.",
        ),
        Conflict(
            study.split_by_image or study.fill_with_copies,
            "a leak between splits",
            "a patient may be in one split only.",
        ),
    ]


def _unless_bounded(request: str) -> Conflict:
    from oncofed.data.columns.covariates import listed_covariates  # which imports numpy

    (covariate,) = listed_covariates([request])
    column = covariate.column
    return Conflict(
        not (covariate.bounds or covariate.categories) or covariate.lists_two_far_numbers,
        f"--covariate {request}",
        "the study must state a column's values, since learning them would cost privacy.",
        f"Give its bounds, as in {column}:20..90, or its categories, as in {column}:A,B.",
    )

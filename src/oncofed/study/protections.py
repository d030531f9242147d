"""Refuses what cannot be combined with secure aggregation or with ε."""

from typing import TYPE_CHECKING

from oncofed.base.errors import OncofedError
from oncofed.privacy.settings import PrivacySettings

if TYPE_CHECKING:
    from oncofed.study.schema import Study

_LEAVE = "Leave one of them out."


def check_protections(study: "Study") -> None:
    for name in ("delta", "clip_norm"):
        if not study.epsilon and getattr(study, name) != PrivacySettings.model_fields[name].default:
            raise OncofedError(
                f"--{name.replace('_', '-')} is a setting of differential privacy. Add --epsilon, "
                "or leave it out."
            )
    conflicts = {
        "--secure-aggregation": _with_masks(study) if study.secure_aggregation else [],
        "--epsilon": _with_noise(study) if study.epsilon else [],
    }
    for flag, rows in conflicts.items():
        for applies, other, reason in rows:
            if applies:
                raise OncofedError(f"{flag} cannot be combined with {other}: {reason}")


def _with_masks(study: "Study") -> list[tuple[object, str, str]]:
    return [
        (
            study.method.implementation.needs_single_updates,
            f"--method {study.method}",
            "that reads each site's own update. Choose a method that needs only sums.",
        ),
        (study.compress, "--compress", f"updates in four bits do not add up under masks. {_LEAVE}"),
        (
            study.participation < 1,
            "a --participation below 1",
            f"totals over changing sets of sites could be subtracted from each other. {_LEAVE}",
        ),
        (
            study.epsilon and study.rounds and (study.method != "fedavg" or study.local_epochs > 1),
            "--epsilon and either a --method or --local-epochs",
            "sites then share the noise, and so take no steps of their own. Each round is one step "
            "on all patients. Leave those two out.",
        ),
    ]


def _with_noise(study: "Study") -> list[tuple[object, str, str]]:
    on_validation = "every look at the validation scores would cost privacy."
    return [
        (study.pooling == "lesions", "--boxes", f"the finder's sums have no noise. {_LEAVE}"),
        (study.keep != "last", "--keep best", f"{on_validation} Use --keep last."),
        (study.patience, "--patience", f"{on_validation} Use --patience 0."),
        (
            study.batchnorm != "frozen",
            f"--batchnorm {study.batchnorm}",
            "its statistics mix patients. Use --batchnorm frozen.",
        ),
        (study.covariate, "--covariate", f"nothing bounds a column's values. {_LEAVE}"),
        (study.unit, "--unit", f"the units' threshold would be chosen without noise. {_LEAVE}"),
        (
            study.head_strength,
            "--head-strength",
            "the head's penalty follows from the noise. Remove it from the command or the file.",
        ),
        (
            study.method == "scaffold" and getattr(study, "control", None) == "full-gradient",
            "--control full-gradient",
            "that gradient has no noise. Use --control mean-gradient.",
        ),
        (
            study.split_by_image or study.fill_with_copies,
            "a leak between splits",
            f"a patient may be in one split only. {_LEAVE}",
        ),
    ]

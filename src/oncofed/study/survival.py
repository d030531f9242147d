"""Refuses the settings that a study of survival cannot have."""

from oncofed.base.errors import OncofedError
from oncofed.base.settings import Settings
from oncofed.data.survival.horizon import usual_horizon
from oncofed.metrics.settings import OperatingSettings
from oncofed.study.settings import StudySettings

_HEAD_ALONE = "Its model is a last layer, which is solved once from the sites' sums."
_NO_THRESHOLD = "Its two risk groups lie above and below the average training patient."
_REASONS = {
    **dict.fromkeys(("method", "participation", "compress", "personal_heads"), _HEAD_ALONE),
    **dict.fromkeys(("target_sensitivity", "target_specificity"), _NO_THRESHOLD),
    **dict.fromkeys(OperatingSettings.model_fields, _NO_THRESHOLD),
    **dict.fromkeys(("unit", "unit_pooling"), "Its curves and hazard ratios are by patient."),
    **dict.fromkeys(("boxes", "scenario"), "That is for telling cancer from the rest."),
    **dict.fromkeys(("split_by_image", "score_all_images"), "That repeats a paper."),
}


def refuse_what_survival_lacks(settings: Settings) -> None:
    """Refuses those of any command's settings."""
    for name, reason in _REASONS.items():
        field = type(settings).model_fields.get(name)
        if field and getattr(settings, name) != field.default:
            raise _refusal(name, reason)


def check_survival(study: StudySettings) -> None:
    """Checks a study's outcome and covariates, and for survival all else."""
    events = filter(None, (study.event_column, study.label_column, *study.label_columns))
    for event in events if study.covariate else ():
        from oncofed.data.columns.cells import columns_in  # these import numpy
        from oncofed.data.survival.leakage import refuse_follow_up_by_name

        refuse_follow_up_by_name(columns_in(study.covariate), event, study.time_column)
    if not study.is_of_survival:
        return
    refuse_what_survival_lacks(study)
    if study.recipe == "paper":
        raise _refusal("recipe", _REASONS["split_by_image"])
    has_another = {
        "rounds": study.rounds,
        "head": study.head != "closed-form",
        "batchnorm": study.batchnorm != "frozen",
        "pooling": study.pooling == "lesions",
    }
    for name in filter(has_another.get, has_another):
        raise _refusal(name, _HEAD_ALONE)
    if study.validation_share:
        raise _refusal("validation_share", "It chooses nothing on validation patients.")
    if study.epsilon:
        check_has_a_horizon(study, "Under differential privacy no time may choose the horizon")


def check_has_a_horizon(study: StudySettings, why: str) -> None:
    if not (study.horizon or usual_horizon(str(study.time_column))):
        raise OncofedError(
            f"{why}, and {study.time_column} (--time-column) names no unit. Say by when a risk is "
            "to be stated, in the column's unit, as in --horizon 1095."
        )


def _refusal(name: str, reason: str) -> OncofedError:
    flag = f"--{name.replace('_', '-')}"
    return OncofedError(f"A study of survival cannot have this {flag}. {reason} Leave it out.")

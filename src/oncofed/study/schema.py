"""The one schema behind the flags, the study file and the Python API."""

import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import (
    ConfigDict,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from oncofed.algorithms.contract import Method
from oncofed.algorithms.registry import SHIPPED, MethodName
from oncofed.algorithms.settings import READ_BY, MethodSettings
from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute
from oncofed.base.settings import Settings
from oncofed.base.wording import did_you_mean
from oncofed.data.settings import AugmentSettings, PartitionSettings, Preparation, SourceSettings
from oncofed.data.splits.plans import Scenario
from oncofed.federation.settings import Aim, FederationSettings, RecipeSettings
from oncofed.metrics.settings import DecisionSettings, OperatingSettings
from oncofed.models.settings import NAMED_WEIGHTS, WITH_A_FINDER, ModelSettings
from oncofed.privacy.settings import NOISE_SETTINGS, PrivacySettings
from oncofed.study.analyses import AnalysisSettings, UnitSettings
from oncofed.study.checking import ALSO_CALLED, explained, refuse_frames
from oncofed.study.conflicts import check_protections
from oncofed.study.grids import GRIDS
from oncofed.study.outcomes import check_outcomes, with_columns_sorted_out
from oncofed.study.recipes import recipe_values
from oncofed.study.settings import (
    Particulars,
    ReportSettings,
    RunSettings,
    StudySettings,
    TrackingSettings,
)
from oncofed.study.survival import check_survival
from oncofed.training.settings import HardwareSettings, TrainingSettings

# These settings add to a finished run.
EXTENDING_SETTINGS = frozenset(
    {
        "rounds",
        "baselines",
        "personal_heads",
        *AnalysisSettings.model_fields,
        *UnitSettings.model_fields,
    }
)
# These settings say how the work is done, and may change while a run is under way.
EXECUTION_SETTINGS = frozenset(
    {
        "device",
        "threads",
        "fast_layers",
        "on_bad_update",
        "quorum",
        "round_timeout",
        "report_images",
        "track",
        "allow_few_patients",
        "exact",  # which only says that `epsilon` is left out on purpose
    }
)
# These settings need every site's images on one machine.
NEEDS_POOLING = frozenset(
    {"sites", "label_skew", "size_skew", "scenario", "split_seed", "match_sizes"}
    | {"fill_with_copies", "split_by_image", "score_all_images", "fold"}
)


class Study(StudySettings):
    """Every setting of a run, such as `Study(method="scaffold", rounds=3)`.

    docs/settings.md lists them. One that is left out takes its recipe's value.
    """

    model_config = ConfigDict(extra="allow")  # for the options of a user's own method
    _aim: Aim | None = PrivateAttr(None)

    def __init__(self, **settings: Any) -> None:
        refuse_frames(settings)
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise explained(error, Study, {}) from None

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]  # validation skips it

    @property
    def aim(self) -> Aim | None:
        """What real sites are asked for. The command decides that, and so it is no setting.

        A simulation has none, and nor has a real run that began before studies stated theirs.
        """
        return self._aim

    def with_aim(self, aim: Aim | None) -> Self:
        study = self.model_copy()
        study._aim = aim
        return study

    @field_validator("weights")
    @classmethod
    def _absolute_if_a_file(cls, weights: str) -> str:
        return weights if weights in NAMED_WEIGHTS else str(absolute(weights))

    @field_validator("custom_scenarios")
    @classmethod
    def _set_only_training(cls, scenarios: dict[str, Scenario]) -> dict[str, Scenario]:
        for name, scenario in scenarios.items():
            for key in scenario.settings.keys() - SCENARIO_SETTINGS:
                hint = did_you_mean(ALSO_CALLED.get(key, key), [*SCENARIO_SETTINGS, "sites"])
                raise ValueError(
                    f'"{key}" in scenario "{name}" is not a training setting. Other settings '
                    f"stand above the first [heading].{hint}"
                )
        return scenarios

    @model_validator(mode="wrap")
    @classmethod
    def _fill_in(cls, given: dict[str, Any], validate: Any) -> Self:
        """Adds what the scenario, the recipe and the method say of the settings left out."""
        chosen = {key: value for key, value in given.items() if value is not None}
        chosen = with_columns_sorted_out(chosen)
        values = chosen | _scenario_values(chosen)
        method = MethodSettings(method=values.get("method", "fedavg")).method
        check_options(method)
        options = {name: values.pop(name) for name in method.options if name in values}
        _refuse_unknown(values, cls)
        study = validate(recipe_values(values) | values | {"method": method})
        if study.classes:
            refuse_what_needs_cancer(study)
        check_outcomes(study)
        check_survival(study)
        _check_lesions(study)
        read = {name: getattr(study, name) for name in _read_by(method)}
        # The method's own class has the last word on its options' defaults and bounds.
        for name, value in method.implementation(**options, **read):
            if name in method.options:
                (vars(study) if name in cls.model_fields else study.model_extra)[name] = value
        check_protections(study)
        study.model_fields_set.clear()
        study.model_fields_set.update(chosen)
        return study


def _check_lesions(study: Study) -> None:
    cure = "Leave that setting out, or start from the file of `oncofed new mammography`."
    if study.boxes and study.pooling != "lesions":
        raise OncofedError(f"With pooling {study.pooling}, nothing would read --boxes. {cure}")
    if study.pooling in WITH_A_FINDER and study.frozen_stages != "all":
        raise OncofedError(
            f"frozen_stages {study.frozen_stages} would train the encoder, and so spoil the lesion "
            f"finder, which is solved for it as it is. {cure}"
        )


def refuse_what_needs_cancer(settings: Settings) -> None:
    """Refuses the settings that need one positive class, which named classes lack."""
    for name in _BINARY_ONLY:
        field = type(settings).model_fields.get(name)
        if field and getattr(settings, name) != field.default:
            raise OncofedError(
                f"--{name.replace('_', '-')} is for cancer against the rest, and not for named "
                "classes. Leave it out, or train with --positive in the place of --classes."
            )


_BINARY_ONLY = (
    "scenario",
    "target_sensitivity",
    "target_specificity",
    "unit_pooling",
    *OperatingSettings.model_fields,
)
# `oncofed embed` takes these settings.
EMBED_SETTINGS = frozenset(
    {"model", "weights", "pooling", "views", "scaling", "image_size", "seed", "arithmetic"}
    | {"tile_microns", "microns_per_pixel", "path_column", "batch_size"}
    | HardwareSettings.model_fields.keys()
)
# A run on slides has no use for the first of these. The second at most make its tiles' features.
PIXEL_SETTINGS = (*AugmentSettings.model_fields, "stain", "batchnorm", "frozen_stages")
ENCODER_SETTINGS = ("model", "weights", "pooling", "views", "scaling", *Preparation.model_fields)
# These settings change the closed-form head, which is otherwise the same under every method.
ROUND_ZERO_SETTINGS = frozenset(
    {
        *ENCODER_SETTINGS,
        *NOISE_SETTINGS,
        *DecisionSettings.model_fields,
        "head",
        "head_strength",
        "most_features",
        "stain",
    }
)
# A scenario may set these for itself.
SCENARIO_SETTINGS = frozenset({*TrainingSettings.model_fields, *READ_BY, "rounds", "participation"})
SECTIONS: dict[str, list[str]] = {
    title: [name for part in parts for name in part.model_fields]
    for title, parts in dict[str, list[type[Settings]]](
        Run=[RunSettings, RecipeSettings, ReportSettings, TrackingSettings, MethodSettings],
        Scores=[AnalysisSettings, UnitSettings],
        Data=[SourceSettings],
        Sites=[PartitionSettings],
        Model=[ModelSettings, Preparation],
        Rounds=[FederationSettings],
        Training=[TrainingSettings],
        Privacy=[PrivacySettings],
        Approval=[Particulars],
        Hardware=[HardwareSettings],
    ).items()
}
SECTIONS["Rounds"] = [n for n in SECTIONS["Rounds"] if n not in (*SECTIONS["Privacy"], "recipe")]


def _scenario_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the chosen scenario's settings. What is malformed is left for validation."""
    custom, chosen = given.get("custom_scenarios"), str(given.get("scenario")).strip().lower()
    for name, scenario in custom.items() if isinstance(custom, dict) else ():
        if str(name).strip().lower() == chosen and isinstance(scenario, dict | Scenario):
            return {key: value for key, value in dict(scenario).items() if key in SCENARIO_SETTINGS}
    return {}


# Commands and files take these names beside the settings.
_RESERVED_NAMES = {
    "out",
    "config",
    "dry_run",
    "as_json",
    "help",
    "folder",
    "without",
    "format_version",
}


def method_of(study: Study) -> Method:
    """Builds the study's method, with its options."""
    implementation = study.method.implementation
    return implementation(**{name: getattr(study, name) for name in implementation.model_fields})


def _read_by(method: MethodName) -> list[str]:
    """Returns the names of the run's settings that the method asks to be given."""
    return [name for name in method.implementation.model_fields if name not in method.options]


def check_options(method: MethodName) -> None:
    """Refuses a user's method with an option that cannot be a flag and a study file's key."""
    if method in SHIPPED:
        return
    for name in _read_by(method):
        if name not in SCENARIO_SETTINGS - READ_BY.keys():
            raise OncofedError(f'{method}: the option "{name}" has no default. Give it one.')
    taken = {*Study.model_fields, *dir(Study), *_RESERVED_NAMES} - READ_BY.keys()
    taken.update(*(grid.model_fields for grid in GRIDS.values()))
    for name in method.options:
        default = method.implementation.model_fields[name].default
        if name in taken:
            raise OncofedError(f'{method}: "{name}" already means something to oncofed. Rename it.')
        if not re.fullmatch("[a-z][a-z0-9_]*", name):
            raise OncofedError(f'{method}: write the option "{name}" in lower-case ASCII.')
        if not isinstance(default, bool | int | float | str | None):
            raise OncofedError(f'{method}: make the option "{name}" a number, a word or a switch.')


def _refuse_unknown(values: Mapping[str, Any], schema: type[Study]) -> None:
    if unknown := [name for name in values if name not in schema.model_fields]:
        raise ValidationError.from_exception_data(
            "Study",
            [
                {"type": "extra_forbidden", "loc": (name,), "input": values[name]}
                for name in unknown
            ],
        )

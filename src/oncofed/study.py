"""The one schema behind the flags, the study file and the Python API."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args, get_origin

from pydantic import Field, ValidationError, field_validator, model_validator

from oncofed.algorithms.settings import READ_BY, MethodSettings
from oncofed.data.listing import absolute
from oncofed.data.plans import Scenario
from oncofed.data.settings import PartitionSettings, Preparation, SourceSettings
from oncofed.errors import OncofedError, did_you_mean
from oncofed.federation.settings import FederationSettings
from oncofed.grid_settings import GRIDS
from oncofed.models.settings import ModelSettings
from oncofed.settings import AnyCase, Settings
from oncofed.training.settings import HardwareSettings, TrainingSettings

EXTENDING = frozenset({"rounds", "baselines"})
EXECUTING = frozenset(
    {"device", "threads", "on_bad_update", "quorum", "round_timeout", "report_images"}
)
NEEDS_POOLING = frozenset(
    {"sites", "label_skew", "size_skew", "scenario", "split_seed", "match_sizes", "baselines"}
    | {"fill_with_copies", "score_all_images"}
)
RECIPES: dict[str, dict[str, Any]] = {
    "robust": {
        "image_size": Preparation.model_fields["image_size"].default,
        "pooling": "multiscale",
        "head": "closed-form",
        "lr": 1e-4,
        "warmup_steps": 10,
        "loss": "adjusted",
        "batchnorm": "frozen",
        "frozen_stages": 3,
        "keep": "best",
        "patience": 5,
        "threshold": "balanced",
        "calibrate": True,
    },
    "paper": {
        "image_size": 224,
        "pooling": "last",
        "head": "random",
        "lr": 1e-3,
        "warmup_steps": 0,
        "loss": "plain",
        "batchnorm": "shared",
        "frozen_stages": 0,
        "keep": "last",
        "patience": 0,
        "threshold": "half",
        "calibrate": False,
    },
}
_FROM_SCRATCH = {"lr": 1e-3, "batchnorm": "shared", "frozen_stages": 0}  # nothing worth freezing
_ALSO_CALLED = {"learning_rate": "lr", "epochs": "local_epochs", "clients": "sites"}
_Schema = TypeVar("_Schema", bound=Settings)


class ReportSettings(Settings):
    report_images: bool = Field(
        True, description="Show patients' images in the report. Switch it off for one to be shared."
    )


class Evaluation(HardwareSettings, ReportSettings, SourceSettings):
    """The settings of a job that only reads images and runs a model on them."""


class Inspection(Evaluation, Preparation):
    """The settings of a look at the data."""


class RunSettings(Settings):
    data: tuple[Path, ...] = Field((), description="Folders or label tables; each is a site.")
    recipe: Annotated[Literal["robust", "paper"], AnyCase] = Field(
        "robust", description="A set of defaults: robust, or paper as the studies trained."
    )
    baselines: bool = Field(
        False, description="Also train each site alone and all data pooled, to compare."
    )

    @field_validator("data", mode="before")
    @classmethod
    def _absolute(cls, data: Any) -> Any:
        paths = [data] if isinstance(data, str | os.PathLike) else data
        try:
            return [absolute(path) for path in paths]
        except TypeError:
            raise ValueError("give a path, or a list of paths") from None


class Study(
    HardwareSettings,
    FederationSettings,
    TrainingSettings,
    MethodSettings,
    ModelSettings,
    Preparation,
    PartitionSettings,
    ReportSettings,
    SourceSettings,
    RunSettings,
):
    """Every setting of a run, such as `Study(method="scaffold", rounds=3)`.

    docs/settings.md lists them. One that is left out takes its recipe's value.
    """

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise _explained(error, Study, {}) from None

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]  # validation skips it

    @field_validator("weights")
    @classmethod
    def _absolute_if_a_file(cls, weights: str) -> str:
        return weights if weights in ("imagenet", "none") else str(absolute(weights))

    @field_validator("custom_scenarios")
    @classmethod
    def _set_only_training(cls, scenarios: dict[str, Scenario]) -> dict[str, Scenario]:
        for name, scenario in scenarios.items():
            for key in scenario.settings.keys() - OF_A_SCENARIO:
                hint = did_you_mean(_ALSO_CALLED.get(key, key), [*OF_A_SCENARIO, "sites"])
                raise ValueError(
                    f'"{key}" in scenario "{name}" is not a training setting. Other settings '
                    f"stand above the first [heading].{hint}"
                )
        return scenarios

    @model_validator(mode="wrap")
    @classmethod
    def _follow_recipe_and_scenario(cls, given: dict[str, Any], validate: Any) -> Self:
        chosen = {key: value for key, value in given.items() if value is not None}
        values = chosen | _scenario_values(chosen)
        study = validate(recipe_values(values) | values)
        study.model_fields_set.intersection_update(chosen)
        return study


OF_A_SCENARIO = frozenset({*TrainingSettings.model_fields, *READ_BY, "rounds", "participation"})
SECTIONS: dict[str, list[str]] = {
    title: [name for part in parts for name in part.model_fields]
    for title, parts in dict[str, list[type[Settings]]](
        Run=[RunSettings, ReportSettings, MethodSettings],
        Data=[SourceSettings],
        Sites=[PartitionSettings],
        Model=[ModelSettings, Preparation],
        Rounds=[FederationSettings],
        Training=[TrainingSettings],
        Hardware=[HardwareSettings],
    ).items()
}


def _scenario_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """The chosen scenario's own settings. What is malformed is left for validation to explain."""
    custom, chosen = given.get("custom_scenarios"), str(given.get("scenario")).strip().lower()
    for name, own in custom.items() if isinstance(custom, dict) else ():
        if str(name).strip().lower() == chosen and isinstance(own, dict | Scenario):
            return {key: value for key, value in dict(own).items() if key in OF_A_SCENARIO}
    return {}


def recipe_values(given: Mapping[str, Any]) -> dict[str, Any]:
    def word(key: str) -> str:
        return str(given.get(key) or "").strip().lower()

    values = RECIPES.get(word("recipe"), RECIPES["robust"])
    if word("weights") == "none":
        return values | _FROM_SCRATCH
    return values | {"lr": 1e-3} if word("optimizer") == "sgd" else values


def checked(
    schema: type[_Schema], values: Mapping[str, Any], files: Mapping[str, Path] | None = None
) -> _Schema:
    """`files` says which settings came from a file, for the message if one is wrong."""
    try:
        return schema.model_validate({k: v for k, v in values.items() if v is not None})
    except ValidationError as error:
        raise _explained(error, schema, files or {}) from None


def choices(schema: type[Settings], name: str) -> tuple[str, ...]:
    """The words that a setting, or each item of a list, may be."""
    kind = schema.model_fields[name].annotation
    while get_origin(kind) in (tuple, Annotated):
        kind = get_args(kind)[0]
    return get_args(kind) if get_origin(kind) is Literal else ()


def _explained(
    error: ValidationError, schema: type[Settings], files: Mapping[str, Path]
) -> OncofedError:
    lines: dict[str, str] = {}
    for problem in error.errors():
        name, *within = problem["loc"] or ("",)
        name, value = str(name), problem["input"]
        cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        cause += "" if cause.endswith((".", "?")) else "."
        if not name:
            line = cause
        elif any(isinstance(part, str) for part in within):
            place = ", ".join(f"number {p + 1}" if isinstance(p, int) else p for p in within)
            plainer = {
                "missing": "it is missing. Add it.",
                "extra_forbidden": "no such key. Mend it.",
            }
            line = f"{name}, {place}: {plainer.get(problem['type'], cause)}"
        elif problem["type"] == "extra_forbidden":
            line = _not_a_setting(name, value, schema)
        elif isinstance(value, dict):
            line = f"{name}: {cause}"
        else:
            line = f"{name} = {value!r}: {cause}{did_you_mean(str(value), choices(schema, name))}"
        lines.setdefault(name, f"{files[name]}: {line}" if name in files else line)
    return OncofedError("\n".join(lines.values()))


def _not_a_setting(name: str, value: Any, schema: type[Settings]) -> str:
    if commands := [command for command, own in GRIDS.items() if name in own.model_fields]:
        return f'"{name}" is a setting of `oncofed {"` and `".join(commands)}`. Use that command.'
    known = [*schema.model_fields, *(key for own in GRIDS.values() for key in own.model_fields)]
    hint = did_you_mean(_ALSO_CALLED.get(name, name), known)
    if isinstance(value, dict):
        return f"[{name}] is not a setting. Settings stand at the top, without sections.{hint}"
    return f'"{name}" is not a setting.{hint or " `oncofed train --help` lists them."}'

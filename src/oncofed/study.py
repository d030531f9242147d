"""The one schema behind the flags, the study file and the Python API."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import tomli_w
from pydantic import Field, ValidationError, field_validator, model_validator

from oncofed.algorithms.settings import MethodSettings
from oncofed.data.listing import absolute
from oncofed.data.settings import PartitionSettings, Preparation, SourceSettings
from oncofed.errors import OncofedError, did_you_mean
from oncofed.federation.settings import FederationSettings
from oncofed.files import read_text
from oncofed.models.settings import ModelSettings
from oncofed.settings import AnyCase, Settings
from oncofed.training.settings import HardwareSettings, TrainingSettings

FORMAT_VERSION = 1
EXTENDING = frozenset({"rounds", "baselines"})
EXECUTING = frozenset({"device", "threads", "on_bad_update"})
RECIPES: dict[str, dict[str, Any]] = {
    "robust": {
        "image_size": 160,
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
_TYPOGRAPHY = str.maketrans("\u00a0“”‘’", " \"\"''")
_Schema = TypeVar("_Schema", bound=Settings)


class Evaluation(HardwareSettings, SourceSettings):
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

    @model_validator(mode="before")
    @classmethod
    def _follow_recipe(cls, given: dict[str, Any]) -> dict[str, Any]:
        return _recipe_values(given) | {k: v for k, v in given.items() if v is not None}


SECTIONS: dict[str, list[str]] = {
    title: [name for part in parts for name in part.model_fields]
    for title, parts in dict[str, list[type[Settings]]](
        Run=[RunSettings, MethodSettings],
        Data=[SourceSettings],
        Sites=[PartitionSettings],
        Model=[ModelSettings, Preparation],
        Rounds=[FederationSettings],
        Training=[TrainingSettings],
        Hardware=[HardwareSettings],
    ).items()
}


def _recipe_values(given: Mapping[str, Any]) -> dict[str, Any]:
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


def load_study(
    config: Study | str | os.PathLike[str] | None, overrides: Mapping[str, Any]
) -> Study:
    """The study of a file, or of none, with `overrides` on top."""
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if config is None:
        return checked(Study, overrides)
    if isinstance(config, Study):
        return checked(Study, _chosen(config.model_dump()) | overrides)
    path = absolute(config)
    values = _read_file(path)
    return checked(Study, values | overrides, dict.fromkeys(values.keys() - overrides.keys(), path))


def to_toml(study: Study) -> str:
    values = {"format_version": FORMAT_VERSION, **study.model_dump(mode="json", exclude_none=True)}
    return "# Every setting of this run. `oncofed train --config` repeats it.\n" + tomli_w.dumps(
        values
    )


def _chosen(resolved: dict[str, Any]) -> dict[str, Any]:
    """Without what the recipe filled in, so that another recipe on top takes full effect."""
    implied = _recipe_values(resolved)
    return {k: v for k, v in resolved.items() if k not in implied or v != implied[k]}


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:  # perhaps pasted from a web page or a word processor
        return tomllib.loads(re.sub(r"(?m)^```.*", "", text).translate(_TYPOGRAPHY))


def _read_file(path: Path) -> dict[str, Any]:
    text = read_text(path, most_bytes=2**20)
    try:
        written = _parsed(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"line (\d+)", str(error))
        shown = text.split("\n")[int(line[1]) - 1 if line else -1].strip()[:80]
        raise OncofedError(
            f"{path} is not valid TOML: {error}: {shown}\nWrite each setting once, as "
            'rounds = 10, lr = 0.001, clahe = true or method = "fedavg"; '
            "put Windows paths in 'single quotes'."
        ) from None
    if not text.strip():
        raise OncofedError(f"{path} is empty. Write settings in it, or leave --config out.")
    values = {key.strip().lower().replace("-", "_"): value for key, value in written.items()}
    if len(values) < len(written):
        raise OncofedError(f"{path} gives one setting twice, spelt in two ways. Keep one.")
    version = values.pop("format_version", None)
    if version not in (None, *range(1, FORMAT_VERSION + 1)):
        raise OncofedError(f"{path} has format_version {version}. Upgrade oncofed to open it.")

    def beside(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        as_given = path.parent / Path(value).expanduser()
        return str(
            as_given if as_given.exists() else absolute(as_given.as_posix().replace("\\", "/"))
        )

    if "data" in values:
        data = values["data"]
        values["data"] = [beside(item) for item in data] if isinstance(data, list) else beside(data)
    if str(values.get("weights", "none")).strip().lower() not in ("imagenet", "none"):
        values["weights"] = beside(values["weights"])
    return _chosen(values) if version else values


def choices(schema: type[Settings], name: str) -> tuple[str, ...]:
    options = get_args(schema.model_fields[name].annotation)
    return options if all(isinstance(option, str) for option in options) else ()


def _explained(
    error: ValidationError, schema: type[Settings], files: Mapping[str, Path]
) -> OncofedError:
    lines = {}
    for problem in error.errors():
        name, value = str(problem["loc"][0]) if problem["loc"] else "", problem["input"]
        cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if not name:
            line = f"{cause}."
        elif problem["type"] != "extra_forbidden":
            line = f"{name} = {value!r}: {cause}.{did_you_mean(str(value), choices(schema, name))}"
        elif isinstance(value, dict):
            line = f"[{name}] is not a setting. Settings stand at the top, without sections."
        else:
            hint = did_you_mean(_ALSO_CALLED.get(name, name), schema.model_fields)
            line = f'"{name}" is not a setting.{hint or " `oncofed train --help` lists them."}'
        lines[name] = f"{files[name]}: {line}" if name in files else line
    return OncofedError("\n".join(lines.values()))

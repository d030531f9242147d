"""The settings of the commands that make many runs."""

import os
import re
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from oncofed.algorithms.registry import MethodName
from oncofed.algorithms.settings import ChosenMethod
from oncofed.base.files import absolute
from oncofed.base.grouping import gather
from oncofed.base.settings import AnyCase, Commas, Settings, comma_separated, lower_case
from oncofed.federation.recipe import RecipeName
from oncofed.models.hub.names import model_name

DEFAULT_METHODS = ("fedavg", "fedprox", "fednova", "feddyn", "scaffold")
PUBLISHED_OPTIMA = "published"
Rule = Literal["combined", "geometric", "surface", "default"]
Score = Literal["balanced_accuracy", "auc", "average_precision", "accuracy", "f1", "weighted_f1"]


def by_setting(value: Any) -> Any:
    """Turns flags such as mu=0.01,0.1 into the table that a study file would hold."""
    if isinstance(value, dict):
        return value
    table = {}
    for item in value if isinstance(value, list | tuple) else [value]:
        name, equals, values = str(item).partition("=")
        name = name.strip().lower().replace("-", "_")
        if not equals or name in table:
            raise ValueError("name each setting once, with its values, as in mu=0.01,0.1")
        table[name] = values
    return table


BySetting = Annotated[
    dict[str, Annotated[tuple[str, ...], Commas, Field(min_length=1)]], BeforeValidator(by_setting)
]


def methods_in(value: Any) -> list[Any]:
    """Lists the methods in a string of comma-separated names, or in a list of names and classes."""
    methods: list[Any] = []
    for item in value if isinstance(value, list | tuple) else [value]:
        is_text = isinstance(item, str) and not isinstance(item, MethodName)
        methods += filter(str.strip, re.split("[,;]", item)) if is_text else [item]
    return methods


def _without_repeats(methods: tuple[MethodName, ...]) -> tuple[MethodName, ...]:
    for name, namesakes in gather(methods, str).items():
        if len({method.implementation for method in namesakes}) > 1:
            raise ValueError(f"two classes are called {name}: rename one")
    return tuple(dict.fromkeys(methods))


Methods = Annotated[
    tuple[ChosenMethod, ...], BeforeValidator(methods_in), AfterValidator(_without_repeats)
]


class WorkerSettings(Settings):
    jobs: int = Field(
        1, ge=1, le=1024, description="Runs at once, in processes that share the cores or GPUs."
    )
    scheduler: str | None = Field(
        None, description="Send the runs to the Dask scheduler at this address."
    )


class GridSettings(WorkerSettings):
    seeds: int = Field(3, ge=1, le=1000, description="How many seeds to run, from --seed upwards.")
    score: Annotated[Score, AnyCase] = Field(
        "balanced_accuracy", description="The score that decides a winner."
    )
    published: bool = Field(False, description="Show the published study's figures beside ours.")
    keep_checkpoints: bool = Field(
        True,
        description="Keep finished runs' checkpoints, so that more rounds can go on from them.",
    )


class Comparison(GridSettings):
    methods: Methods = Field(
        (),
        description=f"The methods to compare, with commas; {', '.join(DEFAULT_METHODS)} "
        "unless given.",
    )
    scenarios: Annotated[tuple[str, ...], Commas] = Field(
        (), description="The scenarios to run, with commas; without any, sites are as in train."
    )
    recipes: Annotated[tuple[RecipeName, ...], Commas] = Field(
        (), description="The recipes to run, with commas: auto, robust or paper."
    )
    sweep: BySetting = Field(
        {}, description="A setting and the values to try, as in mu=0.01,0.1. Repeatable."
    )


class Tuning(GridSettings):
    models: Annotated[
        tuple[str, ...], BeforeValidator(lambda v: comma_separated(v, model_name))
    ] = Field(
        (),
        description="The models to tune, with commas; else --model's, or all of --optima's.",
    )
    optima: str | None = Field(
        None,
        min_length=1,
        description="Skip the search, and take its results as given: published, or a table such "
        "as schemes.csv.",
    )
    trials: int = Field(30, ge=1, le=10_000, description="Trials for each model and DATA.")
    space: BySetting = Field(
        {},
        description="What to search, beside or instead of lr=1e-5..1e-3, batch_size=16,32,64 and "
        "optimizer=adam,sgd. Repeatable.",
    )
    search_rounds: int = Field(3, ge=1, description="Rounds in a trial; pruning acts after each.")
    search_epochs: int = Field(1, ge=1, description="Epochs in each round of a trial.")
    sampler: Annotated[Literal["optuna", "hyperopt"], AnyCase] = Field(
        "optuna", description="TPE with the defaults of optuna, or as near as can be to hyperopt's."
    )
    prune: bool = Field(True, description="Stop a trial that does worse than the median before it.")
    transfer: bool = Field(True, description="After the search, train a federation on each scheme.")
    schemes: Annotated[tuple[Rule, ...], Commas] = Field(
        get_args(Rule), description="The schemes to try beside each DATA's own, with commas."
    )
    score: Annotated[Score, AnyCase] = Field(
        "weighted_f1", description="The score that the schemes are compared on."
    )

    @field_validator("optima", mode="before")
    @classmethod
    def _absolute_if_a_file(cls, optima: Any) -> Any:
        if not isinstance(optima, str | os.PathLike) or not str(optima).strip():
            return optima
        return PUBLISHED_OPTIMA if lower_case(optima) == PUBLISHED_OPTIMA else str(absolute(optima))


GRIDS: dict[str, type[GridSettings]] = {"compare": Comparison, "tune": Tuning}

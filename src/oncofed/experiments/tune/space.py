"""What a search may try for each setting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from oncofed.algorithms.settings import READ_BY, matters_to
from oncofed.base.errors import OncofedError
from oncofed.base.wording import did_you_mean
from oncofed.study.given import GivenSettings
from oncofed.study.schema import SCENARIO_SETTINGS

Values = dict[str, Any]  # by setting
PUBLISHED = {"lr": ("1e-5..1e-3",), "batch_size": ("16", "32", "64"), "optimizer": ("adam", "sgd")}
_SEARCHABLE = SCENARIO_SETTINGS - {"rounds", "participation", "local_epochs", "arithmetic"}


@dataclass(frozen=True)
class Range:
    """An interval to search, which is log-uniform unless it starts at zero."""

    low: float
    high: float

    def features(self, value: float) -> list[float]:
        if self.low > 0:
            return [math.log(value / self.low) / math.log(self.high / self.low)]
        return [value / self.high]

    def draw(self, random: np.random.Generator) -> float:
        share = random.random()
        value = self.low * (self.high / self.low) ** share if self.low > 0 else share * self.high
        return round(value) if isinstance(self.low, int) else value


@dataclass(frozen=True)
class Choices:
    options: tuple[Any, ...]

    def features(self, value: Any) -> list[float]:
        if any(isinstance(option, str) for option in self.options) or len(self.options) == 1:
            return [float(value == option) for option in self.options]
        return [sorted(self.options).index(value) / (len(self.options) - 1)]

    def draw(self, random: np.random.Generator) -> Any:
        return self.options[random.integers(len(self.options))]


Space = dict[str, Range | Choices]


def searchable_in(shared: GivenSettings) -> frozenset[str]:
    return _SEARCHABLE | set(shared.study().method.options)


def space_of(written: Mapping[str, tuple[str, ...]], shared: GivenSettings) -> Space:
    """Parses the space. Each value is checked as the setting itself would be."""
    space: Space = {}
    method, searchable = shared.study().method, searchable_in(shared)
    for name, words in (PUBLISHED | dict(written)).items():
        if name not in searchable:
            hint = did_you_mean("lr" if name == "learning_rate" else name, searchable)
            raise OncofedError(
                f'--space "{name}" is not a setting that can be searched.'
                + (hint or f" Choose from {', '.join(sorted(searchable))}.")
            )
        if not matters_to(method, name):
            raise OncofedError(
                f"--space {name} would change nothing under {method}. "
                f"Add --method {READ_BY[name][0]}."
            )
        is_range = len(words) == 1 and ".." in words[0]
        values = [
            value_of(name, word, shared) for word in (words[0].split("..") if is_range else words)
        ]
        if is_range and (len(values) != 2 or isinstance(values[0], str) or values[0] >= values[1]):
            raise OncofedError(
                f"--space {name}={words[0]}: give a range as LOW..HIGH, such as 1e-5..1e-3."
            )
        space[name] = Range(*values) if is_range else Choices(tuple(dict.fromkeys(values)))
    return space


def applicable(values: Values, shared: GivenSettings) -> Values:
    """Returns the values, without momentum unless the optimizer is SGD."""
    optimizer = str(values.get("optimizer", shared.values.get("optimizer"))).lower()
    return values if optimizer == "sgd" else values | {"momentum": 0}


def in_words(space: Space) -> str:
    def words(axis: Range | Choices) -> str:
        if isinstance(axis, Range):
            return f"{axis.low}..{axis.high}"
        return ",".join(map(str, axis.options))

    return "; ".join(f"{name}={words(axis)}" for name, axis in space.items())


def value_of(name: str, word: str, shared: GivenSettings) -> Any:
    """Parses one setting's value as a study would."""
    fitting = {"optimizer": "sgd"} if name == "momentum" else {}
    return getattr(shared.study(**applicable(fitting | {name: word}, shared)), name)

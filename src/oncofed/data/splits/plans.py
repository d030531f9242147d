"""Describes what a scenario asks of each site: a source, class counts and distortions.

A scenario's own training settings overrule the rest of the study file, and a flag overrules them.
"""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from oncofed.base.settings import AnyCase, Settings
from oncofed.base.wording import did_you_mean

# Each distortion takes an amount in this range, or none.
AMOUNTS: dict[str, tuple[float, float] | None] = {
    "rotate": (0, 180),
    "shear": (0, 60),
    "resize": (22, 2240),
    "crop": (0.01, 1),
    "blur": (0.01, 20),
    "brightness": (0, 1),
    "contrast": (0, 1),
    "saturation": (0, 1),
    "sharpen": (0, 10),
    "greyscale": None,
    "flip-horizontal": None,
    "flip-vertical": None,
}
_MOST_IMAGES = 1_000_000


class Distortion(Settings):
    kind: Annotated[Literal[tuple(AMOUNTS)], AnyCase]  # type: ignore[valid-type]
    amount: float = 0
    chance: float = Field(1, ge=0, le=1)

    @model_validator(mode="after")
    def _has_its_amount(self) -> Self:
        span = AMOUNTS[self.kind]
        if span is None and self.amount:
            raise ValueError(f"{self.kind} takes a chance, but no amount")
        if span and not (self.amount and span[0] <= self.amount <= span[1]):
            raise ValueError(f"give {self.kind} an amount from {span[0]} to {span[1]}")
        return self


class SitePlan(Settings):
    source: str = ""  # part of a DATA's name or layout; without one, any DATA that is spare
    benign: int = Field(ge=0, le=_MOST_IMAGES)
    cancer: int = Field(ge=0, le=_MOST_IMAGES)
    clahe: bool = False
    distortions: tuple[Distortion, ...] = ()

    @model_validator(mode="after")
    def _has_images(self) -> Self:
        if not self.benign + self.cancer:
            raise ValueError("a site needs images: raise benign or cancer")
        return self


class Scenario(Settings):
    """Its other keys are training settings of its own. Without sites, it adds to a shipped one."""

    model_config = ConfigDict(extra="allow")
    sites: tuple[SitePlan, ...] = Field((), max_length=10_000)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


def shipped() -> dict[str, Scenario]:
    """Returns the built-in scenarios."""
    text = files("oncofed.data.splits").joinpath("scenarios.toml").read_text("utf-8")
    return {name: Scenario(**values) for name, values in tomllib.loads(text).items()}


def sites_of(name: str, custom: Mapping[str, Scenario]) -> tuple[SitePlan, ...]:
    known = shipped() | {key: scenario for key, scenario in custom.items() if scenario.sites}
    if name not in known:
        raise ValueError(
            f'scenario "{name}" has no sites: choose from {", ".join(known)}, or list its sites '
            f"under [custom_scenarios.NAME].{did_you_mean(name, known)}".removesuffix(".")
        )
    return known[name].sites


def site_name(index: int, sites: int) -> str:
    return f"site-{index + 1:0{len(str(sites))}}"


def site_plans(name: str, custom: Mapping[str, Scenario] | None = None) -> dict[str, SitePlan]:
    sites = sites_of(name, custom or {})
    return {site_name(index, len(sites)): site for index, site in enumerate(sites)}

"""Reads how much tissue a feature file's tiles show, under whichever names its attributes use."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from oncofed.data.tables.sheet import column_key

MICRONS_AT_1X = 10  # a pixel, by the convention that 20× is 0.5 µm
MICROMETRES = frozenset({"um", "μm", "micron", "microns", "micrometer", "micrometre"})
_TILE = "(tile|patch)(size|width)?"
_MICRONS = rf"{_TILE}(um|μm|microns?)|microns"
_PIXELS = rf"{_TILE}(px|pixels)|(tile|patch)(size|width)"
_OF_A_TILE = "(target|tile|patch)"  # without which, a value may be the whole slide's
_POWER = "(mag|magnification|power)"
_RESOLUTION = (
    "(mpp|(um|μm|microns?|micromet(er|re)s?)(per)?(px|pixel)|(pixel)?spacing|pixelsize|resolution)"
    "x?(um|μm|microns?|mpp)?x?"
)
_FINEST_POWER = "(level0|base|source|src|objective|app|native|scan|slide)(mag|magnification|power)"
_FINEST_RESOLUTION = f"(level0|base|source|src|native|scan|slide){_RESOLUTION}"
_COARSEST = 32  # micrometres a pixel. A larger "resolution" is a number of pixels.
_OBJECTIVES = (1.25, 2.5, 5, 10, 20, 40, 80)
_TOLERANCE = 0.1  # by which scanners miss their nominal magnification
_SCALE_SUFFIX = re.compile(
    r"(?: on ([\d.]+) µm)?(?: on ([\d.]+) pixels)?(?: at ([\d.]+)×)?(?: of level (\d+))?$"
)


@dataclass(frozen=True)
class Scale:
    """A tile's side in micrometres; or else as much as is stated of its pixels."""

    microns: float | None = None
    pixels: float | None = None
    magnification: float | None = None
    level: float | None = None  # of the slide's pyramid

    @classmethod
    def stated_in(cls, attributes: Mapping[str, Any]) -> "Scale":
        """Reads the attributes of STAMP, TRIDENT, CLAM and Slideflow, and their usual variants."""
        pixels = number_under(attributes, _PIXELS)
        microns = number_under(attributes, _MICRONS)
        if column_key(str(attributes.get("unit"))) in MICROMETRES:  # as STAMP 2.0 has it
            microns = microns or number_under(attributes, "tilesize")
        if microns:
            return cls(microns)
        level = number_under(attributes, "(patch|tile)?level")
        if power := _power_under(attributes, _OF_A_TILE + _POWER, _OF_A_TILE + _RESOLUTION):
            return cls(None, pixels or None, power)
        power = number_under(attributes, _POWER)
        finest = _power_under(attributes, _FINEST_POWER, _FINEST_RESOLUTION)
        if finest and (side := number_under(attributes, "patchsizelevel0")) and not power:
            pixels = pixels or side
            return cls(None, pixels, _nominal(finest * pixels / side))
        if finest and (downsample := number_under(attributes, "downsample")) and not power:
            return cls(None, pixels or None, _nominal(finest / downsample))
        # This may be the scanner's magnification and not the tiles', so the level still counts.
        power = _power_under(attributes, _POWER, _RESOLUTION) or finest
        return cls(None, pixels or None, power, level)

    @classmethod
    def ending(cls, description: str) -> tuple[str, "Scale"]:
        """Splits an encoder's description into its name, and the scale that `str` put after it."""
        match = _SCALE_SUFFIX.search(description)
        assert match
        return description[: match.start()], cls(*(_number(n) for n in match.groups()))

    def __str__(self) -> str:
        forms = " on {:g} µm", " on {:g} pixels", " at {:g}×", " of level {:g}"
        parts = zip(forms, vars(self).values(), strict=True)
        return "".join(form.format(value) for form, value in parts if value is not None)

    @property
    def side(self) -> float | None:
        """A tile's side in micrometres, where that follows from what is stated."""
        if self.pixels and self.magnification and not self.level:
            return self.pixels * MICRONS_AT_1X / self.magnification
        return self.microns

    def contradicts(self, other: "Scale") -> bool:
        pairs = zip(
            (self.side, self.pixels, self.magnification, self.level),
            (other.side, other.pixels, other.magnification, other.level),
            strict=True,
        )
        return any(
            a is not None and b is not None and not math.isclose(a, b, rel_tol=0.03)
            for a, b in pairs
        )


def number_under(attributes: Mapping[str, Any], names: str) -> float | None:
    """Returns the first number whose name, without case or punctuation, fits the pattern."""
    fitting = (value for name, value in attributes.items() if re.fullmatch(names, column_key(name)))
    return next((n for n in map(_number, fitting) if n is not None), None)


def _power_under(attributes: Mapping[str, Any], powers: str, resolutions: str) -> float | None:
    """Reads a magnification, or else works it out from a resolution."""
    if power := number_under(attributes, powers):
        return power
    resolution = number_under(attributes, resolutions)
    if resolution in (10, 20, 40):  # a magnification, under a name such as "resolution"
        return resolution
    return _nominal(MICRONS_AT_1X / resolution) if resolution and resolution < _COARSEST else None


def _number(value: object) -> float | None:
    """Reads the number in 20, "20x", [256, 256] and the like."""
    match = re.match(r"[\s\[(xX]*(\d{1,9}(\.\d+)?([eE][-+]?\d{1,2})?)", str(value))
    return float(match[1]) if match else None


def _nominal(power: float) -> float:
    """Rounds a magnification to a standard objective's if one is near, or else to two digits."""
    near = (usual for usual in _OBJECTIVES if math.isclose(usual, power, rel_tol=_TOLERANCE))
    return next(near, float(f"{power:.2g}"))

"""How much tissue a tile of a feature file shows, in whichever words its attributes use."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from oncofed.data.sources.sheet import heading

MICRONS_AT_1X = 10  # a pixel, by the convention that 20× is 0.5 µm
MICROMETRES = frozenset({"um", "μm", "micron", "microns", "micrometer", "micrometre"})
_TILE = "(tile|patch)(size|width)?"
_MICRONS = rf"{_TILE}(um|μm|microns?)|microns"
_PIXELS = rf"{_TILE}(px|pixels)|(tile|patch)(size|width)"
_POWER = "(target|tile|patch)?(mag|magnification)"
_RESOLUTION = "(target|tile|patch)?(mpp|micronsperpixel|umperpixel|spacing)"
_FINEST_POWER = "(level0|base|source|src)(mag|magnification)|objectivepower"
_OBJECTIVES = (1.25, 2.5, 5, 10, 20, 40, 80)
_TOLERANCE = 0.1  # by which scanners miss their nominal magnification
_WORDS = re.compile(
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
        if heading(str(attributes.get("unit"))) in MICROMETRES:  # as STAMP 2.0 has it
            microns = microns or number_under(attributes, "tilesize")
        if microns:
            return cls(microns)
        power = number_under(attributes, _POWER)
        if not power and (resolution := number_under(attributes, _RESOLUTION)):
            power = _nominal(MICRONS_AT_1X / resolution)
        level = number_under(attributes, "(patch|tile)?level")
        if not power and (finest := number_under(attributes, _FINEST_POWER)):
            if side := number_under(attributes, "patchsizelevel0"):
                pixels = pixels or side
                power = _nominal(finest * pixels / side)
            elif shrunk := number_under(attributes, "downsample") or level == 0:
                power = _nominal(finest / shrunk)
        return cls(None, pixels or None, power or None, None if power else level)

    @classmethod
    def ending(cls, words: str) -> tuple[str, "Scale"]:
        """Parts an encoder's description into its name, and the scale that `str` put after it."""
        found = _WORDS.search(words)
        assert found
        return words[: found.start()], cls(*(_number(n) for n in found.groups()))

    def __str__(self) -> str:
        forms = " on {:g} µm", " on {:g} pixels", " at {:g}×", " of level {:g}"
        parts = zip(forms, vars(self).values(), strict=True)
        return "".join(form.format(value) for form, value in parts if value is not None)

    @property
    def side(self) -> float | None:
        """In micrometres, where that follows from what is stated."""
        if self.pixels and self.magnification:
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
    """The first number whose name, without case or punctuation, fits that pattern."""
    fitting = (value for name, value in attributes.items() if re.fullmatch(names, heading(name)))
    return next((n for n in map(_number, fitting) if n is not None), None)


def _number(value: object) -> float | None:
    """Of 20, "20x", [256, 256] and the like."""
    found = re.match(r"[\s\[(xX]*(\d{1,9}(\.\d+)?)", str(value))
    return float(found[1]) if found else None


def _nominal(power: float) -> float:
    near = (own for own in _OBJECTIVES if math.isclose(own, power, rel_tol=_TOLERANCE))
    return next(near, float(f"{power:.2g}"))

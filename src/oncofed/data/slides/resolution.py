"""Finds the size of a whole slide's pixels, wherever its file states it, or else from the flag."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from xml.etree import ElementTree

from oncofed.data.decoding.decoded import UnreadableError
from oncofed.data.settings import COARSEST, FINEST
from oncofed.data.slides.scales import MICROMETRES, MICRONS_AT_1X
from oncofed.data.tables.sheet import column_key

_IN_MICRONS = dict.fromkeys((*MICROMETRES, "u00b5m"), 1.0) | {
    "pm": 1e-6,
    "å": 1e-4,
    "nm": 1e-3,
    "mm": 1e3,
    "cm": 1e4,
    "centimeter": 1e4,
    "dm": 1e5,
    "m": 1e6,
    "in": 25_400,
    "inch": 25_400,
}
_NUMBER = r"[\"']?\s*[=:>]\s*[\"']?(\d*[.,]?\d+(?:e[-+]?\d{1,2})?)"
_MPP = re.compile(
    rf"\b(?:mpp(?:[-_]?x)?|microns?[ _]?per[ _]?pixel|PixelSizeMicrons){_NUMBER}", re.I
)
_POWER = re.compile(rf"\b(?:AppMag|(?:Nominal)?Magnification|objective[-_ ]?power){_NUMBER}", re.I)
_TOLERANCE = 0.1  # between two resolutions that mean the same
_NOMINAL_TOLERANCE = 0.25  # scanners' 40× runs from about 0.2 to 0.3 µm


@dataclass(frozen=True)
class Resolution:
    """The size of a slide's pixels, with any warning on how it was found."""

    microns_per_pixel: float
    caveat: str = ""  # a warning, with {} where the number of slides goes


def resolution_of(properties: Mapping[str, str], flag: float | None) -> Resolution:
    """Returns the file's resolution, or else the flag's, or else that of a stated magnification.

    properties: OpenSlide's. flag: --microns-per-pixel. Raises `UnreadableError`.
    """
    claims = list(filter(None, _claims(properties)))
    if stated := next(filter(_is_plausible, claims), None):
        if flag and not math.isclose(flag, stated, rel_tol=_TOLERANCE):
            return Resolution(
                stated,
                f"--microns-per-pixel {flag:g} contradicts the {stated:.2g} µm a pixel stated in "
                "{}. The files' own resolution is used.",
            )
        return Resolution(stated)
    power = _number(properties.get("openslide.objective-power")) or _described(_POWER, properties)
    if power and _is_plausible(nominal := MICRONS_AT_1X / power):
        if not flag:
            return Resolution(
                nominal,
                f"No resolution is stated in {{}}, but a magnification of {power:g}×, which is "
                f"taken as {nominal:.2g} µm a pixel. --microns-per-pixel gives the exact one.",
            )
        if not math.isclose(flag, nominal, rel_tol=_NOMINAL_TOLERANCE):
            return Resolution(
                flag,
                f"--microns-per-pixel {flag:g} contradicts the magnification of {power:g}× stated "
                f"in {{}}, which means about {nominal:.2g} µm a pixel. The flag is used: leave it "
                "out if the files are right.",
            )
    if flag:
        return Resolution(flag)
    says = (
        f"claims {claims[0]:.3g} µm a pixel, which no scanner gives"
        if claims
        else "states no resolution"
    )
    raise UnreadableError(
        f"it {says}. Give the true one with --microns-per-pixel: about 0.25 at 40×, and 0.5 at 20×."
    )


def ome_pixels(properties: Mapping[str, str]) -> Mapping[str, str]:
    """Returns the attributes of the first image's `Pixels` element, if the slide is an OME-TIFF."""
    description = properties.get("tiff.ImageDescription", "")
    try:
        pixels = ElementTree.fromstring(description).find("{*}Image/{*}Pixels")
    except ElementTree.ParseError:
        return {}
    return {} if pixels is None else pixels.attrib


def _claims(properties: Mapping[str, str]) -> Iterator[float]:
    """Yields micrometres a pixel from each place that can state them, and 0 where one does not."""
    ome = ome_pixels(properties)
    yield _number(ome.get("PhysicalSizeX")) * _unit(ome.get("PhysicalSizeXUnit", "µm"))
    yield _number(properties.get("openslide.mpp-x"))
    yield _described(_MPP, properties)
    if per_unit := _number(properties.get("tiff.XResolution")):
        imagej = re.search(r"^unit=(.+)", properties.get("tiff.ImageDescription", ""), re.M)
        yield _unit(imagej[1] if imagej else properties.get("tiff.ResolutionUnit")) / per_unit


def _is_plausible(microns: float) -> bool:
    return FINEST <= microns <= COARSEST


def _unit(name: str | None) -> float:
    return _IN_MICRONS.get(column_key(name or ""), 0)


def _described(pattern: re.Pattern[str], properties: Mapping[str, str]) -> float:
    match = pattern.search(properties.get("tiff.ImageDescription", ""))
    return _number(match[1]) if match else 0


def _number(text: str | None) -> float:
    try:
        return float((text or "0").replace(",", "."))  # as a scanner's locale may have it
    except ValueError:
        return 0

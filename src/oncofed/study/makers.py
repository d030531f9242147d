"""Compares a study's settings with those that the makers of its encoder state."""

from collections.abc import Mapping
from typing import Any

from oncofed.models.hub.known import known_encoder
from oncofed.models.hub.names import model_name
from oncofed.study.given import GivenSettings
from oncofed.study.schema import Study

# Every published encoder got these from the releases that knew only its layers.
_FORMER_DEFAULTS = {"pooling": "tokens", "tile_microns": 256}


def departures_from_makers(study: Study, *, cuts_slides: bool) -> list[str]:
    """Returns a warning for each setting that contradicts the makers of a known encoder."""
    if not (known := known_encoder(study.model)):
        return []
    microns = study.tile_microns if cuts_slides else None
    return known.departures(study.width_and_height, study.pooling, study.scaling, microns)


def with_former_defaults(given: GivenSettings, begun: Mapping[str, Any] | None) -> GivenSettings:
    """Keeps the former defaults for work that began under them. begun: that work's settings."""
    if not (begun and known_encoder(str(model_name(given.values.get("model"))))):
        return given
    kept = {name: value for name, value in _FORMER_DEFAULTS.items() if begun.get(name) == value}
    return GivenSettings(kept | given.values, given.files)

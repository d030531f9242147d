"""The published encoders whose makers' instructions oncofed knows, from known.toml."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from oncofed.base.settings import Settings
from oncofed.models.hub.names import hub_name, is_folder
from oncofed.models.settings import WITH_A_FINDER

_POOLINGS = {"last": "its class token", "tokens": "its class token and mean patch token"}
_SCALE_TOLERANCE = 1.2  # 256 pixels at 20× are often resized to 224, which is a factor of 1.14


class KnownEncoder(Settings):
    name: str
    image_size: int = 224
    tile_microns: float = 112
    trained_scales: tuple[float, float] | None = None  # µm a pixel, if it learnt from several
    pooling: Literal["last", "tokens"]
    layers: dict[str, Any]  # fields of its `Blueprint`

    @property
    def microns_per_pixel(self) -> float:
        return self.tile_microns / self.image_size

    def departures(
        self, size: tuple[int, int], pooling: str, scaling: str, tile_microns: float | None
    ) -> list[str]:
        """Returns a warning for each setting that contradicts the makers.

        tile_microns: None for images that were cut already, whose scale is not known.
        """
        mismatches = []
        if size != (self.image_size, self.image_size):
            mismatches.append(
                f"was made for images of {self.image_size} pixels, and gets {size[0]} × {size[1]}. "
                f"--image-size {self.image_size}"
            )
        finest, coarsest = self.trained_scales or (self.microns_per_pixel,) * 2
        scale = tile_microns and tile_microns / size[0]
        if scale and not finest / _SCALE_TOLERANCE <= scale <= coarsest * _SCALE_TOLERANCE:
            stated = f"{finest:.2g} to {coarsest:.2g}" if self.trained_scales else f"{finest:.2g}"
            mismatches.append(
                f"was made for {stated} µm a pixel, and tiles of {tile_microns:g} µm give it "
                f"{scale:.3g}. --tile-microns {self.microns_per_pixel * size[0]:.4g}"
            )
        if pooling not in (self.pooling, *WITH_A_FINDER):
            mismatches.append(
                f"was made to be read by {_POOLINGS[self.pooling]}, and not by --pooling "
                f"{pooling}. --pooling {self.pooling}"
            )
        if scaling != "weights":
            mismatches.append(
                f"was made for normalised pixels, and not for --scaling {scaling}. "
                "--scaling weights"
            )
        return [f"{self.name} {text} follows its makers." for text in mismatches]


def known_encoder(model: str) -> KnownEncoder | None:
    """Finds an encoder by its name on the Hub or its folder's. model: as `model_name` spells it."""
    if not is_folder(model):
        name = (hub_name(model) or "").partition("@")[0].lower()
        return next((known for known in _table() if known.name.lower() == name), None)
    folders = [_letters_of(part) for part in Path(model).parts]
    for known in _table():
        owner, name = map(_letters_of, known.name.split("/"))
        is_in_the_hubs_cache = f"models{owner}{name}" in folders
        if folders[-1] in (name, owner + name) or is_in_the_hubs_cache:
            return known
    return None


def _letters_of(name: str) -> str:
    """Drops the case and punctuation that people vary, as in H-optimus-0 and h_optimus_0."""
    return re.sub(r"[\W_]", "", name.lower())


@cache
def _table() -> list[KnownEncoder]:
    table = tomllib.loads((files("oncofed.models.hub") / "known.toml").read_text("utf-8"))
    return [KnownEncoder(name=name, **stated) for name, stated in table.items()]

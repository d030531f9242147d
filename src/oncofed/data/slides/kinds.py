"""Which encoder made a bag's features, and whether two bags' can be mixed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.base.settings import Settings
from oncofed.base.wording import printable
from oncofed.data.settings import Preparation

MOST_FEATURES = 8192  # of a tile


class Embedding(Preparation):
    """The settings that made tiles' features, so that a model can make more."""

    model: str
    weights: str
    pooling: str
    views: int
    scaling: str
    seed: int
    arithmetic: Literal["float32", "bfloat16"]
    tile_microns: float | None  # None for tiles that were cut already
    bag: str | None
    site_column: str | None = Field(None, exclude_if=lambda name: name is None)  # under `bag`


class BagKind(Settings):
    """The features of a bag's tiles."""

    width: int = Field(ge=1, le=MOST_FEATURES)
    encoder: str = Field("", description="In words, where the files name it.")
    identity: str = Field(
        "",
        pattern="^([0-9a-f]{12})?$",
        description="A digest of the encoder, its pooling and its scale.",
    )
    embedding: Embedding | None = Field(None, description="Where oncofed made them.")

    def without_paths(self) -> "BagKind":
        """The same, with only the last part of a local encoder's path, as in /.../uni."""
        changes: dict[str, object] = {"encoder": _shortened(self.encoder)}
        if embedding := self.embedding:
            names = {"model": _shortened(embedding.model), "weights": _shortened(embedding.weights)}
            changes["embedding"] = embedding.model_copy(update=names)
        return self.model_copy(update=changes)

    def __str__(self) -> str:
        name = self.encoder or (self.identity and f"encoder {self.identity}")
        return f"{self.width:,} features a tile, from {printable(name) or 'an unnamed encoder'}"


def _shortened(name: str) -> str:
    """A path stays absolute, since that is how a local encoder is told from a published one."""
    path = Path(name)
    return str(Path(path.anchor, "...", path.name)) if path.is_absolute() else name


def as_integers(kind: BagKind | None) -> list[int]:
    """All that a site tells of it: the width, and the identity in two halves. Zeros are none."""
    return [kind.width, *divmod(int(kind.identity or "0", 16), 16**6)] if kind else [0, 0, 0]


def from_integers(width: int, high: int, low: int) -> BagKind | None:
    identity = f"{high:06x}{low:06x}" if high or low else ""
    return BagKind(width=width, identity=identity) if width else None


def common_kind(kinds: Mapping[str, BagKind]) -> tuple[BagKind, list[str]]:
    """The one kind of all, and any warning. Refuses unlike encoders. kinds: by their holder."""
    named = [holder for holder, kind in kinds.items() if kind.identity]
    widths = gather(kinds, lambda holder: kinds[holder].width)
    for alike in (widths, gather(named, lambda holder: kinds[holder].identity)):
        if len(alike) > 1:
            (one, *_), (other, *_), *_ = alike.values()
            raise OncofedError(
                f"{one} has {kinds[one]}, but {other} has {kinds[other]}. Features of different "
                "encoders or scales mean different things: make all with the same, as `oncofed "
                "embed` does under the same settings."
            )
    kind = kinds[next(iter(named or kinds))]
    if named and (unnamed := [holder for holder in kinds if not kinds[holder].identity]):
        return kind, [f"{unnamed[0]} does not name its encoder. Check that it too has {kind}."]
    return kind, []


def is_foreign(mean: np.ndarray, known: np.ndarray, deviation: np.ndarray) -> bool:
    """Whether tiles' mean features seem to be another encoder's, where no file names its own.

    Another tissue or stain moves them too, but leaves the encoder's pattern of large and small.
    """
    ours, theirs = mean - mean.mean(), known - known.mean()
    is_alike = ours @ theirs >= 0.3 * np.linalg.norm(ours) * np.linalg.norm(theirs)
    return bool(not is_alike and np.median(abs(mean - known) / deviation) > 1)

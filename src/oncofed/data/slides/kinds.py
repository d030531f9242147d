"""Records which encoder made a bag's features, and says whether two bags' features can be mixed.

A real site tells only a digest of its kind. So all sites' files should state the same things.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.base.settings import Settings
from oncofed.base.wording import counted, printable, some_of, with_details
from oncofed.data.settings import Preparation
from oncofed.data.slides.scales import Scale

MOST_FEATURES = 8192  # of a tile
_UNNAMED = "an unnamed encoder"
_STAMP_NAME = re.compile(
    r"(?:stamp-extract-[^_]+_)?(?:mahmood-|xiyuewang-)?"
    r"((?:chief-)?ctranspath|conch(?:1_5)?|uni2?|dino-?bloom|gigapath|h-optimus-[01]"
    r"|virchow(?:2|-full)?|musk|mstar|plip)(?:-[0-9a-f]{8}){0,2}"
)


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

    @classmethod
    def stated(cls, width: int, name: str, scale: Scale) -> "BagKind":
        """Returns the kind of another tool's file, which may state its encoder or its scale."""
        if not (name or str(scale)):
            return cls(width=width)
        identity = _digest(f"{_bare_name(name) or _UNNAMED}{scale}")
        return cls(width=width, encoder=f"{name[:150] or _UNNAMED}{scale}", identity=identity)

    @property
    def parts(self) -> tuple[str, Scale]:
        """The encoder's name, which is empty if it is not stated, and the scale."""
        name, scale = Scale.ending(self.encoder)
        return "" if name == _UNNAMED else name, scale

    @property
    def detail(self) -> tuple[bool, bool, bool, bool]:
        """A key that orders kinds by how much they state."""
        name, scale = self.parts
        return bool(self.identity), bool(name), bool(scale.side or self.embedding), bool(str(scale))

    def is_vaguer_than(self, other: "BagKind") -> bool:
        is_the_same = self.identity == other.identity
        return not is_the_same and any(
            b > a for a, b in zip(self.detail, other.detail, strict=True)
        )

    def contradicts(self, other: "BagKind") -> bool:
        """Says whether the two kinds differ in anything that both state."""
        if self.width != other.width:
            return True
        if self.identity == other.identity or not (self.identity and other.identity):
            return False
        if not (self.encoder and other.encoder):  # a site tells only its digest
            return self.identity not in other._digests() and other.identity not in self._digests()
        (name, scale), (other_name, other_scale) = self._compared(), other._compared()
        return bool(name and other_name and name != other_name) or scale.contradicts(other_scale)

    def _compared(self) -> tuple[str, Scale]:
        if self.embedding:  # whose digest covers its weights
            return self.identity, Scale(self.embedding.tile_microns)
        return _bare_name(self.parts[0]), self.parts[1]

    def _digests(self) -> set[str]:
        """Returns the identities of all files that state the same, or only a part of it."""
        name, scale = self.parts
        names = name, _bare_name(name), _UNNAMED
        endings = scale, replace(scale, level=None), replace(scale, magnification=None), ""
        return {_digest(f"{encoder}{ending}") for encoder in names for ending in endings}

    def without_paths(self) -> "BagKind":
        """Returns a copy with only the last part of a local encoder's path, as in /.../uni."""
        changes: dict[str, object] = {"encoder": _shortened(self.encoder)}
        if embedding := self.embedding:
            names = {"model": _shortened(embedding.model), "weights": _shortened(embedding.weights)}
            changes["embedding"] = embedding.model_copy(update=names)
        return self.model_copy(update=changes)

    def __str__(self) -> str:
        name = self.encoder or (self.identity and f"encoder {self.identity}")
        return f"{self.width:,} features a tile, from {printable(name) or _UNNAMED}"


def _digest(words: str) -> str:
    return hashlib.sha256(ascii(words.casefold()).encode()).hexdigest()[:12]


def _bare_name(name: str) -> str:
    """Returns an encoder's name, without what one version of STAMP or another puts around it."""
    match = _STAMP_NAME.fullmatch(name.casefold())
    return match[1] if match else name.casefold()


def _shortened(name: str) -> str:
    """Hides a path's folders.

    It stays absolute, which tells a local encoder from a published one.
    """
    path = Path(name)
    return str(Path(path.anchor, "...", path.name)) if path.is_absolute() else name


def as_integers(kind: BagKind | None) -> list[int]:
    """Returns all that a site tells of a kind: its width, and its identity in two halves.

    Zeros stand for none.
    """
    return [kind.width, *divmod(int(kind.identity or "0", 16), 16**6)] if kind else [0, 0, 0]


def from_integers(width: int, high: int, low: int) -> BagKind | None:
    identity = f"{high:06x}{low:06x}" if high or low else ""
    return BagKind(width=width, identity=identity) if width else None


def common_kind(kinds: Mapping[str, BagKind]) -> tuple[BagKind, list[str]]:
    """Returns the kind that all share, and any warning.

    Refuses unlike encoders. kinds: by their holder.
    """
    alike = gather(kinds, lambda holder: (kinds[holder].width, kinds[holder].identity))
    holders = [first for first, *_ in alike.values()]
    for one, other in combinations(holders, 2):
        if kinds[one].contradicts(kinds[other]):
            raise OncofedError(
                f"{one} has {kinds[one]}, but {other} has {kinds[other]}. Features of different "
                "encoders or scales mean different things: make all with the same, as `oncofed "
                "embed` does under the same settings."
            )
    kind = max((kinds[holder] for holder in holders), key=lambda candidate: candidate.detail)
    vague = [holder for holder in holders if kinds[holder].is_vaguer_than(kind)]
    return kind, [
        f"{holder} does not name its encoder or its scale. Check that it too has {kind}."
        for holder in vague[:1]
    ]


def unstated_encoder_warning(kinds: Mapping[str, BagKind], common: BagKind) -> str:
    """Returns the warning on files that state less than the others. kinds: by their file."""
    vague = [path for path, kind in kinds.items() if kind.is_vaguer_than(common)]
    unstated = "scale" if all(kinds[path].parts[0] for path in vague) else "encoder"
    return with_details(
        f"The {unstated} is not named in {counted(len(vague), 'feature file')}. Check that "
        f"each has {common}, as the others do.",
        some_of(vague, 3),
    )


def is_foreign(mean: np.ndarray, known: np.ndarray, deviation: np.ndarray) -> bool:
    """Says whether tiles' mean features seem to be another encoder's, where no file names one.

    Another tissue or stain moves them too, but leaves the encoder's pattern of large and small.
    An encoder whose features average zero has no such pattern, and is missed.
    """
    centred, known_centred = mean - mean.mean(), known - known.mean()
    is_alike = centred @ known_centred >= 0.3 * np.linalg.norm(centred) * np.linalg.norm(
        known_centred
    )
    return bool(not is_alike and np.median(abs(mean - known) / deviation) > 1)

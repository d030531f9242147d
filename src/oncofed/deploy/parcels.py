"""Weights that travel to a site once, and are then known by their digest.

A task's weights are cut into three. The head and the BatchNorm statistics are small, and go with
every task. The frozen tensors are one parcel, which a site keeps for all its runs. The encoder's
trained tensors are another, of which a site keeps the latest two, until it has the final model.
"""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from oncofed.base.errors import DamagedError
from oncofed.base.tensor_file import digest_of_tensors, read_tensors, write_tensors
from oncofed.base.tensors import Tensors
from oncofed.federation.failures import Code, RefusalError
from oncofed.models.names import HEAD_BIAS, HEAD_WEIGHT
from oncofed.models.roles import Roles

ParcelKind = Literal["frozen", "encoder"]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]  # names a file at the site
LACKING: dict[ParcelKind, Code] = {"frozen": Code.LACKS_FROZEN, "encoder": Code.LACKS_ENCODER}
_LATEST = 2  # the kept round's and the last round's


@dataclass(frozen=True)
class Parcel:
    digest: str
    tensors: Tensors = field(default_factory=Tensors)  # none, for a site that should have them


class Packer:
    """The coordinator's end. What it believes of a site may be wrong: the site then says so."""

    def __init__(self, roles: Roles) -> None:
        encoder = tuple(name for name in roles.shared if name not in (HEAD_WEIGHT, HEAD_BIAS))
        # The global model's personal tensors are only where each site's own start from.
        self._names: dict[ParcelKind, tuple[str, ...]] = {
            "frozen": roles.frozen + roles.personal,
            "encoder": encoder,
        }
        self._packed: dict[ParcelKind, Parcel] = {}
        self._encoders_at: dict[str, list[str]] = {}

    def pack(self, weights: Tensors) -> tuple[Tensors, dict[ParcelKind, Parcel]]:
        """The weights that go with every task, and the parcels of the rest."""
        for kind, names in self._names.items():
            last = self._packed.get(kind)
            if names and not (last and all(last.tensors[n] is weights[n] for n in names)):
                tensors = weights.only(names)
                self._packed[kind] = Parcel(digest_of_tensors(tensors), tensors)
        return weights.without(sum(self._names.values(), ())), dict(self._packed)

    def lacking_at(self, site: str) -> frozenset[ParcelKind]:
        """Which parcels a site is known to lack. Frozen tensors go only when it asks for them."""
        encoder = self._packed.get("encoder")
        if encoder and encoder.digest not in self._encoders_at.get(site, []):
            return frozenset(["encoder"])
        return frozenset()

    def note_arrival(self, site: str) -> None:
        """Notes that the site has answered a task with the parcels just packed."""
        if encoder := self._packed.get("encoder"):
            others = [d for d in self._encoders_at.get(site, []) if d != encoder.digest]
            self._encoders_at[site] = [*others, encoder.digest][-_LATEST:]


@dataclass(frozen=True)
class Shelf:
    """The site's end. Its files may be deleted at any time, and a damaged one counts as missing."""

    folders: Mapping[ParcelKind, Path]

    def unpack(self, parcels: Mapping[ParcelKind, Parcel]) -> Tensors:
        """All their tensors. It stores those that came, and refuses if it lacks any of the rest."""
        for kind, parcel in parcels.items():
            if parcel.tensors:
                self._store(kind, parcel)
        weights = Tensors()
        for kind, parcel in parcels.items():
            weights |= parcel.tensors or self._stored(kind, parcel.digest)
        return weights

    def clear_encoders(self) -> None:
        shutil.rmtree(self.folders["encoder"], ignore_errors=True)

    def _store(self, kind: ParcelKind, parcel: Parcel) -> None:
        if digest_of_tensors(parcel.tensors) != parcel.digest:
            raise RefusalError(Code.BAD_MESSAGE)
        if kind == "encoder":
            stored = sorted(self.folders[kind].glob("*"), key=lambda path: path.stat().st_mtime_ns)
            for path in stored[: 1 - _LATEST]:
                path.unlink()
        write_tensors(self._file(kind, parcel.digest), parcel.tensors, durable=False)

    def _stored(self, kind: ParcelKind, digest: str) -> Tensors:
        with suppress(DamagedError):
            tensors, _ = read_tensors(path := self._file(kind, digest), cure="")
            if digest_of_tensors(tensors) == digest:
                path.touch()  # marks it as lately used
                return tensors
        raise RefusalError(LACKING[kind])

    def _file(self, kind: ParcelKind, digest: str) -> Path:
        return self.folders[kind] / f"{digest}.safetensors"

"""Weights that travel to a site once, and are then known by their digest.

A query's weights are cut into three. The head and the BatchNorm statistics are small, and go with
every query. The frozen tensors are one bundle, which a site keeps for all its runs. The encoder's
trained tensors are another, of which a site keeps the latest two, until it has the final model.
Under `compress`, a site that has the one before is sent only the step from it.
"""

import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from oncofed.base.errors import DamagedError
from oncofed.base.quantised import SteppedWeights, restored
from oncofed.base.tensor_file import digest_of_tensors, read_tensors, write_tensors
from oncofed.base.tensors import Tensors
from oncofed.federation.failures import Code, RefusalError
from oncofed.models.covariates import DEVIATION, MEAN
from oncofed.models.finder import FINDER
from oncofed.models.roles import Roles

BundleKind = Literal["frozen", "encoder", "step"]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]  # names a file at the site
LACKING: dict[BundleKind, Code] = {"frozen": Code.LACKS_FROZEN, "encoder": Code.LACKS_ENCODER}
_LATEST = 2  # the kept round's and the last round's
_COMPUTED = re.compile(r"pos_embed|relative_position")
_SOLVED = (FINDER, MEAN, DEVIATION)  # for each study, unlike the encoder


@dataclass(frozen=True)
class WeightBundle:
    """Some of a model's tensors with their digest, or the digest alone."""

    digest: str  # for a step, that of the encoder which it starts from
    tensors: Tensors = field(default_factory=Tensors)  # none, for a site that should have them


def frozen_names(roles: Roles, *, is_published: bool) -> tuple[str, ...]:
    """Returns the names of the tensors in the frozen bundle.

    That of a published encoder holds only what its files do, to the bit, and so no tables of
    positions, which are interpolated.
    """
    # The global model's personal tensors are only where each site's own start from.
    names = [name for name in roles.frozen + roles.personal if name not in _SOLVED]
    return tuple(name for name in names if not (is_published and _COMPUTED.search(name)))


class BundlePacker:
    """Cuts weights into bundles at the coordinator, and tracks which ones each site has.

    What it believes of a site may be wrong: the site then says so.
    """

    def __init__(self, roles: Roles, *, is_published: bool = False) -> None:
        frozen = frozen_names(roles, is_published=is_published)
        others = tuple(name for name in roles.frozen if name not in frozen)
        self._names: dict[BundleKind, tuple[str, ...]] = {
            "frozen": frozen,
            "encoder": roles.shared_of_the_encoder + others,
        }
        self._packed: dict[BundleKind, WeightBundle] = {}
        self._encoders_at: dict[str, list[str]] = {}

    def pack(self, weights: Tensors) -> tuple[Tensors, dict[BundleKind, WeightBundle]]:
        """Returns the weights that go with every query, and the bundles of the rest."""
        for kind, names in self._names.items():
            last = self._packed.get(kind)
            if names and not (last and all(last.tensors[n] is weights[n] for n in names)):
                tensors = weights.only(names)
                self._packed[kind] = WeightBundle(digest_of_tensors(tensors), tensors)
                if kind == "encoder":
                    self._packed.pop("step", None)
                    if (
                        last
                        and isinstance(weights, SteppedWeights)
                        and weights.follows(last.tensors)
                    ):
                        self._packed["step"] = WeightBundle(last.digest, weights.code)
        return weights.without(sum(self._names.values(), ())), dict(self._packed)

    def lacking_at(self, site: str) -> frozenset[BundleKind]:
        """Returns the bundles that a site is known to lack. Frozen ones go only when it asks."""
        encoder, step = self._packed.get("encoder"), self._packed.get("step")
        at_site = self._encoders_at.get(site, [])
        if not encoder or encoder.digest in at_site:
            return frozenset()
        return frozenset(["step"]) if step and step.digest in at_site else frozenset(["encoder"])

    def note_arrival(self, site: str) -> None:
        """Notes that the site has answered a query with the bundles just packed."""
        if encoder := self._packed.get("encoder"):
            others = [d for d in self._encoders_at.get(site, []) if d != encoder.digest]
            self._encoders_at[site] = [*others, encoder.digest][-_LATEST:]


@dataclass(frozen=True)
class BundleStore:
    """A site's stored bundles. They may be deleted at any time; a damaged one counts as gone."""

    folders: Mapping[BundleKind, Path]
    _frozen: dict[str, Tensors] = field(default_factory=dict)  # the latest, which may be gigabytes

    def of(self, fit: str) -> "BundleStore":
        """Returns the store of one fold, which has trained encoders of its own."""
        of_folds = self.folders["encoder"].with_name("encoders-of-folds")
        return replace(self, folders={**self.folders, "encoder": of_folds / fit}) if fit else self

    def unpack(self, bundles: Mapping[BundleKind, WeightBundle]) -> Tensors:
        """Returns the bundles' tensors. It stores those that came, and refuses if it lacks any."""
        bundles = dict(bundles)
        step = bundles.pop("step", None)
        if step and step.tensors and (before := self.find("encoder", step.digest)):
            change = restored(step.tensors)
            after = before | before.only(change) + change
            bundles["encoder"] = WeightBundle(bundles["encoder"].digest, after)
        for kind, bundle in bundles.items():
            if bundle.tensors:
                self._store(kind, bundle)
        weights = Tensors()
        for kind, bundle in bundles.items():
            if not (tensors := bundle.tensors or self.find(kind, bundle.digest)):
                raise RefusalError(LACKING[kind])
            # If two bundles shared a name, their order would decide, which no digest holds.
            if weights.keys() & tensors.keys():
                raise RefusalError(Code.BAD_MESSAGE)
            weights |= tensors
            if kind == "frozen":
                self._frozen.clear()
                self._frozen[bundle.digest] = tensors
        return weights

    def find(self, kind: BundleKind, digest: str) -> Tensors | None:
        if digest in self._frozen:
            return self._frozen[digest]
        with suppress(DamagedError):
            tensors, _ = read_tensors(path := self._file(kind, digest), cure="")
            if digest_of_tensors(tensors) == digest:
                path.touch()  # marks it as lately used
                return tensors
        return None

    def clear(self) -> None:
        """Lets go of all but the files of frozen tensors."""
        self._frozen.clear()
        for folder in (self.folders["encoder"], self.of("1").folders["encoder"].parent):
            shutil.rmtree(folder, ignore_errors=True)

    def _store(self, kind: BundleKind, bundle: WeightBundle) -> None:
        if digest_of_tensors(bundle.tensors) != bundle.digest:
            raise RefusalError(Code.BAD_MESSAGE)
        if kind == "encoder":
            stored = sorted(self.folders[kind].glob("*"), key=lambda path: path.stat().st_mtime_ns)
            for path in stored[: 1 - _LATEST]:
                path.unlink()
        write_tensors(self._file(kind, bundle.digest), bundle.tensors, durable=False)

    def _file(self, kind: BundleKind, digest: str) -> Path:
        return self.folders[kind] / f"{digest}.safetensors"

"""What a site keeps between rounds: the method's memory, and the tensors that are its own."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from oncofed.base import formats
from oncofed.base.tensor_file import read_tensors, write_versioned
from oncofed.base.tensors import Tensors

# For each site, the last round whose update was accepted. It tells a site which state is its own.
Accepted = Mapping[str, int]
_DAMAGED = "A site's state is damaged. Train again, with a new --out."


@dataclass(frozen=True)
class SiteState:
    """What a site carries from one round to the next."""

    memory: Tensors = field(default_factory=Tensors)
    own_weights: Tensors = field(default_factory=Tensors)
    residual: Tensors = field(default_factory=Tensors)  # what quantising its uploads has lost


@dataclass(frozen=True)
class StateFolder:
    """Stores a site's state, a file a round. One counts only once a query names it as accepted."""

    path: Path

    def read(self, round: int) -> SiteState:
        tensors, metadata = read_tensors(path := self._file(round), _DAMAGED)
        formats.SITE_STATE.upgraded({key: json.loads(text) for key, text in metadata.items()}, path)
        return SiteState(*map(tensors.part, ("memory", "local", "lost")))

    def propose(self, round: int, state: SiteState, keeping: Iterable[int]) -> None:
        """Stores a round's state, and deletes those of earlier rounds that are not to be kept."""
        for path in set(self.path.glob("round-*")) - set(map(self._file, keeping)):
            if int(path.stem.removeprefix("round-")) < round:  # a query may come late
                path.unlink()
        tensors = Tensors.join(memory=state.memory, local=state.own_weights, lost=state.residual)
        write_versioned(self._file(round), formats.SITE_STATE, tensors, {})

    def _file(self, round: int) -> Path:
        return self.path / f"round-{round}.safetensors"

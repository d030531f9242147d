"""How the coordinator reaches sites."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from oncofed.base.tensors import Tensors
from oncofed.federation import queries
from oncofed.federation.failures import Failure

Reply = Tensors | Failure


class Transport(Protocol):
    """Carries queries to sites and brings their replies back, in one process or over a network."""

    @property
    def members(self) -> Sequence[str]:
        """The sites that belong to the federation now, in a fixed order."""

    def ask(self, query: queries.Query, sites: Sequence[str]) -> Iterator[tuple[str, Reply]]:
        """Yields each site's reply in the order given, since a sum's last bits depend on it."""

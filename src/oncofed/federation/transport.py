"""How the coordinator reaches sites."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from oncofed.federation.site import Site
from oncofed.federation.tasks import Failure, Task
from oncofed.tensors import Tensors


class Transport(Protocol):
    @property
    def sites(self) -> Sequence[str]:
        """Every enrolled site's name, in a fixed order."""

    def ask(self, task: Task, sites: Sequence[str]) -> Iterator[tuple[str, Tensors | Failure]]:
        """Each site's reply, in the order given, since a sum's last bits depend on it."""


class InProcess:
    """The simulator. Sites answer one at a time, so only one reply is ever in memory."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._sites = {site.name: site for site in sites}

    @property
    def sites(self) -> Sequence[str]:
        return list(self._sites)

    def ask(self, task: Task, sites: Sequence[str]) -> Iterator[tuple[str, Tensors]]:
        for name in sites:
            yield name, self._sites[name].answer(task)

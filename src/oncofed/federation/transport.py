"""How the coordinator reaches sites."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from oncofed.base.tensors import Tensors
from oncofed.federation import tasks
from oncofed.federation.failures import Failure, RefusalError
from oncofed.federation.site.work import Site

Reply = Tensors | Failure


class Transport(Protocol):
    @property
    def members(self) -> Sequence[str]:
        """The sites that belong to the federation now, in a fixed order."""

    def ask(self, task: tasks.Task, sites: Sequence[str]) -> Iterator[tuple[str, Reply]]:
        """Each site's reply, in the order given, since a sum's last bits depend on it."""


class InProcess:
    """The simulator's transport. Sites answer in turn, so only one reply is ever in memory."""

    def __init__(self, sites: Iterable[Site]) -> None:
        self._sites = {site.name: site for site in sites}

    @property
    def members(self) -> Sequence[str]:
        return list(self._sites)

    def ask(self, task: tasks.Task, sites: Sequence[str]) -> Iterator[tuple[str, Reply]]:
        for name in sites:
            try:
                yield name, self._sites[name].answer(task)
            except RefusalError as refusal:
                yield name, Failure.of(refusal.code)

"""The simulator's way to reach its sites."""

from collections.abc import Iterable, Iterator, Sequence

from oncofed.federation import tasks
from oncofed.federation.failures import Failure, RefusalError
from oncofed.federation.site.work import Site
from oncofed.federation.transport import Reply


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

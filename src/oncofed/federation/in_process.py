"""The simulator's way to reach its sites."""

from collections.abc import Iterable, Iterator, Sequence

from oncofed.federation import queries, release
from oncofed.federation.failures import Failure, RefusalError
from oncofed.federation.site.site import Site
from oncofed.federation.transport import Reply


class InProcess:
    """The simulator's transport. Sites answer in turn, so only one reply is ever in memory."""

    def __init__(self, sites: Iterable[Site]) -> None:
        self._sites = {site.name: site for site in sites}

    @property
    def members(self) -> Sequence[str]:
        return list(self._sites)

    def ask(self, query: queries.Query, sites: Sequence[str]) -> Iterator[tuple[str, Reply]]:
        for name in sites:
            try:
                yield name, release.answer(self._sites[name], query)
            except RefusalError as refusal:
                yield name, Failure.of(refusal.code)

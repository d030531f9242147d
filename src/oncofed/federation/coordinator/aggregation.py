"""The coordinator's only view of replies: their total, or where that will not do, each alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from oncofed.base.errors import RunFailedError
from oncofed.base.quantised import SteppedWeights, restored
from oncofed.base.tensors import Tensors
from oncofed.federation import queries
from oncofed.federation.failures import MISSHAPEN, Code, Failure
from oncofed.federation.layouts import RunContext
from oncofed.federation.sparse import packed
from oncofed.federation.transport import Reply, Transport
from oncofed.privacy import fixed_point
from oncofed.privacy.settings import FEWEST_SITES, check_enough_sites


@dataclass(frozen=True)
class ReplyTotal:
    """The sum of the replies to one query."""

    sums: Tensors
    sites: list[str]  # whose replies are in it
    failures: dict[str, Failure]  # of the other sites that were asked


class Aggregator:
    """Adds replies in the clear."""

    def __init__(self, transport: Transport, context: RunContext) -> None:
        self.transport, self.context = transport, context
        self.traffic = Traffic()

    def total(self, query: queries.Query, sites: Sequence[str]) -> ReplyTotal:
        return add_replies(self.singles(query, sites))

    def singles(self, query: queries.Query, sites: Sequence[str]) -> Iterator[tuple[str, Reply]]:
        """Yields each site's own reply, checked. That discloses more than a total does."""
        for site, reply in self.transport.ask(query, sites):
            checked = reply if isinstance(reply, Failure) else self._checked(query, reply)
            self.traffic.count(site, query, checked if isinstance(checked, Failure) else reply)
            yield site, checked

    def _checked(self, query: queries.Query, reply: Tensors) -> Reply:
        """Checks a reply again, since the coordinator cannot know that the site checked it."""
        if not query.fits(reply, self.context):
            return MISSHAPEN
        reply = restored(reply)
        if not reply.is_finite():
            return Failure("sent a reply that is not finite", Code.NOT_FINITE)
        if not query.is_plausible(reply):
            return Failure("sent counts or sums that no images could give")
        return reply


class InFixedPoint(Aggregator):
    """Adds replies as integers, as secure aggregation does. A simulation needs no more than that:
    masks cancel exactly, so its totals have the same bits as a real federation's."""

    def total(self, query: queries.Query, sites: Sequence[str]) -> ReplyTotal:
        if not query.is_summed:
            return super().total(query, sites)
        check_enough_sites(len(sites))
        summed = self._sum_of(query, sites)
        if len(summed.sites) < FEWEST_SITES:
            return ReplyTotal(Tensors(), [], summed.failures)
        vector = summed.sums["masked"]
        total = fixed_point.decoded(vector, query.layout(self.context))
        if vector[-1] != len(summed.sites) or not query.is_plausible(total):
            raise RunFailedError(
                "A masked sum came out as numbers that no images could give. Some site sent a "
                "wrong term, and masks hide which. Have the sites check their installs, and train "
                "into a new --out. The last good checkpoint is kept."
            )
        return ReplyTotal(total, summed.sites, summed.failures)

    def _sum_of(self, query: queries.Query, sites: Sequence[str]) -> ReplyTotal:
        """Adds up the replies, each as `fixed_point.encoded` gives it."""

        def encoded(site: str, reply: Reply) -> tuple[str, Reply]:
            if isinstance(reply, Tensors):
                fits = fixed_point.fits(reply, len(sites))
                vector = Tensors({"masked": fixed_point.encoded(reply)})
                reply = vector if fits else Failure.of(Code.TOO_LARGE)
            self.traffic.count(site, query, reply)
            return site, reply

        return add_replies(encoded(*pair) for pair in self.transport.ask(query, sites))


def add_replies(replies: Iterable[tuple[str, Reply]]) -> ReplyTotal:
    sums, sites, failures = Tensors(), list[str](), {}
    for site, reply in replies:
        if isinstance(reply, Failure):
            failures[site] = reply
        else:
            sums = sums + reply if sites else reply
            sites.append(site)
    return ReplyTotal(sums, sites, failures)


class Traffic:
    """Counts the bytes of tensors, both ways. A weight counts when a site first needs its value."""

    def __init__(self) -> None:
        self.bytes = 0
        self._at_sites: dict[str, Tensors] = {}

    def restart(self, at_sites: Mapping[str, Tensors]) -> None:
        """Counts from zero. at_sites: the weights that each site has already."""
        self.bytes, self._at_sites = 0, dict(at_sites)

    def count(self, site: str, query: queries.Query, reply: Reply) -> None:
        self.bytes += packed(reply).nbytes if isinstance(reply, Tensors) else 0
        self.bytes += query.broadcast.nbytes if isinstance(query, queries.Train) else 0
        if isinstance(query, queries.WithWeights):
            at_site, self._at_sites[site] = self._at_sites.get(site, Tensors()), query.weights
            sent = query.weights
            if isinstance(sent, SteppedWeights) and sent.follows(at_site):
                sent = sent.without(sent.before) | sent.code
            self.bytes += sum(t.nbytes for n, t in sent.items() if at_site.get(n) is not t)

"""The coordinator's only view of replies: their total, or where that will not do, each alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from oncofed.base.errors import RunFailedError
from oncofed.base.quantised import Stepped, restored
from oncofed.base.tensors import Tensors
from oncofed.federation import tasks
from oncofed.federation.coordinator.plausibility import is_possible
from oncofed.federation.failures import MISSHAPEN, Code, Failure
from oncofed.federation.layouts import Layouts
from oncofed.federation.sparse import packed
from oncofed.federation.transport import Reply, Transport
from oncofed.privacy import fixed_point
from oncofed.privacy.settings import FEWEST_SITES, check_enough_sites


@dataclass(frozen=True)
class Summed:
    """The sum of the replies to one task."""

    sums: Tensors
    sites: list[str]  # whose replies are in it
    failures: dict[str, Failure]  # of the other sites that were asked


class Aggregator:
    """Adds replies in the clear."""

    def __init__(self, transport: Transport, layouts: Layouts) -> None:
        self.transport, self.layouts = transport, layouts
        self.traffic = Traffic()

    def total(self, task: tasks.Task, sites: Sequence[str]) -> Summed:
        return add_replies(self.singles(task, sites))

    def singles(self, task: tasks.Task, sites: Sequence[str]) -> Iterator[tuple[str, Reply]]:
        """Each site's own reply, checked. That discloses more than a total does."""
        for site, reply in self.transport.ask(task, sites):
            checked = reply if isinstance(reply, Failure) else self._checked(task, reply)
            self.traffic.count(site, task, checked if isinstance(checked, Failure) else reply)
            yield site, checked

    def _checked(self, task: tasks.Task, reply: Tensors) -> Reply:
        """A site checks its own reply, but the coordinator cannot know that it did."""
        if not self.layouts.fits(task, reply):
            return MISSHAPEN
        reply = restored(reply)
        if not reply.is_finite():
            return Failure("sent a reply that is not finite", Code.NOT_FINITE)
        if not is_possible(task, reply):
            return Failure("sent counts or sums that no images could give")
        return reply


class InFixedPoint(Aggregator):
    """Adds replies as integers, as secure aggregation does. A simulation needs no more than that:
    masks cancel exactly, so its totals have the same bits as a real federation's."""

    def total(self, task: tasks.Task, sites: Sequence[str]) -> Summed:
        if isinstance(task, tasks.NEVER_MASKED):
            return super().total(task, sites)
        check_enough_sites(len(sites))
        summed = self._sum_of(task, sites)
        if len(summed.sites) < FEWEST_SITES:
            return Summed(Tensors(), [], summed.failures)
        vector = summed.sums["masked"]
        total = fixed_point.decoded(vector, self.layouts.of(task))
        if vector[-1] != len(summed.sites) or not is_possible(task, total):
            raise RunFailedError(
                "A masked sum came out as numbers that no images could give. Some site sent a "
                "wrong term, and masks hide which. Have the sites check their installs, and train "
                "into a new --out. The last good checkpoint is kept."
            )
        return Summed(total, summed.sites, summed.failures)

    def _sum_of(self, task: tasks.Task, sites: Sequence[str]) -> Summed:
        """Of the replies as `fixed_point.encoded` gives them."""

        def encoded(site: str, reply: Reply) -> tuple[str, Reply]:
            if isinstance(reply, Tensors):
                fits = fixed_point.fits(reply, len(sites))
                vector = Tensors({"masked": fixed_point.encoded(reply)})
                reply = vector if fits else Failure.of(Code.TOO_LARGE)
            self.traffic.count(site, task, reply)
            return site, reply

        return add_replies(encoded(*own) for own in self.transport.ask(task, sites))


def add_replies(replies: Iterable[tuple[str, Reply]]) -> Summed:
    sums, sites, failures = Tensors(), list[str](), {}
    for site, reply in replies:
        if isinstance(reply, Failure):
            failures[site] = reply
        else:
            sums = sums + reply if sites else reply
            sites.append(site)
    return Summed(sums, sites, failures)


class Traffic:
    """Counts the bytes of tensors, both ways. A weight counts when a site first needs its value."""

    def __init__(self) -> None:
        self.bytes = 0
        self._held: dict[str, Tensors] = {}

    def restart(self, held: Mapping[str, Tensors]) -> None:
        """Counts from zero. held: the weights that each site has already."""
        self.bytes, self._held = 0, dict(held)

    def count(self, site: str, task: tasks.Task, reply: Reply) -> None:
        self.bytes += packed(reply).nbytes if isinstance(reply, Tensors) else 0
        self.bytes += task.broadcast.nbytes if isinstance(task, tasks.Train) else 0
        if isinstance(task, tasks.WithWeights):
            held, self._held[site] = self._held.get(site, Tensors()), task.weights
            sent = task.weights
            if isinstance(sent, Stepped) and sent.follows(held):
                sent = sent.without(sent.before) | sent.code
            self.bytes += sum(t.nbytes for n, t in sent.items() if held.get(n) is not t)

"""Runs several fits side by side over one link, so that their queries share each round trip.

On slides' features a query takes far longer to travel than to answer. So five folds in step take
little longer than one fit does. Each fit is ordinary, blocking code on a thread of its own, but
only one thread ever runs at a time. So fits need no locks, and give the same bits as in turn.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from typing import Generic, TypeVar

import torch

from oncofed.base.grouping import gather
from oncofed.deploy.messages import decode_batch, encode_batch
from oncofed.deploy.remote import Link

_Result = TypeVar("_Result")


class _CancelledError(BaseException):
    """Ends a fit because another one failed."""


class Lane:
    """One fit's `Link`. Outside `in_step` it passes everything straight on."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.pause: Callable[[], None] | None = None  # in step: hands over until the next exchange
        self.unanswered: dict[str, bytes] = {}
        self.replies: dict[str, bytes | None] = {}  # None for one that is too large
        self.disconnected: set[str] = set()

    @property
    def members(self) -> list[str]:
        return self.link.members

    @property
    def keys(self) -> Mapping[str, str]:
        return self.link.keys

    def post(self, message: bytes, sites: Sequence[str]) -> None:
        if not self.pause:
            return self.link.post(message, sites)
        for site in sites:
            self.unanswered[site] = message
            self.replies.pop(site, None)
        return None

    def poll(self) -> tuple[set[str], set[str]]:
        if not self.pause:
            return self.link.poll()
        self.pause()
        return set(self.replies), self.disconnected

    def take(self, site: str, most_bytes: int) -> bytes | None:
        if not self.pause:
            return self.link.take(site, most_bytes)
        reply = self.replies[site]
        return reply if reply is not None and len(reply) <= most_bytes else None

    def withdraw(self) -> None:
        self.unanswered, self.replies = {}, {}
        if not self.pause:
            self.link.withdraw()


def in_step(jobs: Mapping[Lane, Callable[[], _Result]], most_bytes: int) -> list[_Result]:
    """Runs each job, which may use only its lane, and returns their results in order.

    most_bytes: of all jobs' replies from one site together.
    """
    exchange = _Exchange(next(iter(jobs)).link, list(jobs), most_bytes)
    workers = [_Worker(lane, job) for lane, job in jobs.items()]
    try:
        while any([worker.step() for worker in workers]):  # noqa: C419  (every one must step)
            exchange.carry()
    finally:
        for worker in workers:
            worker.cancel()
        exchange.link.withdraw()
    return [worker.result for worker in workers]


class _Worker(Generic[_Result]):
    """Runs one job from each of its lane's polls to the next."""

    result: _Result

    def __init__(self, lane: Lane, job: Callable[[], _Result]) -> None:
        self._lane, self._job = lane, job
        self._resumed, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self._error: BaseException | None = None
        self._is_done = self._is_cancelled = False
        lane.pause = self._pause
        threading.Thread(target=copy_context().run, args=[self._run], daemon=True).start()

    def step(self) -> bool:
        """Returns whether the job goes on, and raises whatever it raised."""
        if not self._is_done:
            self._resumed.release()
            self._paused.acquire()
            if self._error:
                raise self._error
        return not self._is_done

    def cancel(self) -> None:
        self._is_cancelled = True
        if not self._is_done:
            self._resumed.release()
            self._paused.acquire()
        self._lane.pause = None

    def _run(self) -> None:
        try:
            self._wait()
            self.result = self._job()
        except BaseException as error:
            self._error = error
        self._is_done = True
        self._paused.release()

    def _pause(self) -> None:
        random_state = torch.get_rng_state()  # which a method's step may draw from
        self._paused.release()
        self._wait()
        torch.set_rng_state(random_state)

    def _wait(self) -> None:
        self._resumed.acquire()
        if self._is_cancelled:
            raise _CancelledError


class _Exchange:
    """Sends each site one batch of all lanes' messages, and hands out its replies."""

    def __init__(self, link: Link, lanes: list[Lane], most_bytes: int) -> None:
        self.link, self._lanes, self._most_bytes = link, lanes, most_bytes
        self._under_way: dict[str, list[tuple[Lane, bytes]]] = {}

    def carry(self) -> None:
        self._under_way = {
            site: batch
            for site, batch in self._under_way.items()
            if any(lane.unanswered.get(site) is message for lane, message in batch)
        }
        if not self._under_way:
            self.link.withdraw()
        idle = [site for site in self.link.members if site not in self._under_way]
        for sites in gather(idle, lambda s: tuple(id(m) for _, m in self._due_at(s))).values():
            if batch := self._due_at(sites[0]):
                self.link.post(encode_batch([message for _, message in batch]), sites)
                self._under_way |= dict.fromkeys(sites, batch)
        replied, disconnected = self.link.poll()
        for site in replied & self._under_way.keys():
            self._hand_out(site, self._under_way.pop(site))
        for lane in self._lanes:
            lane.disconnected = disconnected

    def _due_at(self, site: str) -> list[tuple[Lane, bytes]]:
        return [(lane, lane.unanswered[site]) for lane in self._lanes if site in lane.unanswered]

    def _hand_out(self, site: str, batch: list[tuple[Lane, bytes]]) -> None:
        whole = self.link.take(site, self._most_bytes)
        parts = decode_batch(whole or b"") or []
        for place, (lane, message) in enumerate(batch):
            if lane.unanswered.get(site) is message:
                del lane.unanswered[site]
                # A site that could not read the batch gave one error for all of it.
                lane.replies[site] = parts[place] if len(parts) == len(batch) else whole

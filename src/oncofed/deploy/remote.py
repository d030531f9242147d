"""The transport to real sites, over any engine that can carry bytes."""

import time
from collections.abc import Iterator, Sequence
from typing import Protocol

import torch

from oncofed.deploy import messages
from oncofed.errors import some_of
from oncofed.federation import tasks
from oncofed.federation.withholding import trains
from oncofed.progress import announce, duration
from oncofed.study import Study
from oncofed.tensors import Tensors

_ERROR_BYTES = 256  # no error code takes more
_PATIENCE = 30  # seconds, before saying whom it waits for


class Link(Protocol):
    """Carries one message at a time, and keeps trying to until it is withdrawn."""

    @property
    def members(self) -> list[str]:
        """The sites that belong to the federation now."""

    def post(self, message: bytes, sites: Sequence[str]) -> None: ...

    def poll(self) -> tuple[set[str], set[str]]:
        """After a short wait, the sites that have replied and those that are disconnected."""

    def take(self, site: str, most_bytes: int) -> bytes | None:
        """Its reply, unless that is too large."""

    def withdraw(self) -> None: ...


class Remote:
    def __init__(self, link: Link, run: str, study: Study) -> None:
        self._link, self._run, self._study = link, run, study
        self.enrolled: dict[str, Tensors] = {}

    @property
    def sites(self) -> Sequence[str]:
        return [site for site in self._training if site in self._link.members]

    @property
    def present(self) -> list[str]:
        """Those that only test too."""
        return [site for site in self.enrolled if site in self._link.members]

    @property
    def _training(self) -> list[str]:
        return [
            s
            for s, f in self.enrolled.items()
            if trains(int(f["counts"][0].sum()), int(f["minimum"]))
        ]

    def ask(
        self, task: messages.Task, sites: Sequence[str]
    ) -> Iterator[tuple[str, Tensors | tasks.Failure]]:
        if isinstance(task, tasks.Describe):  # from enrolment, so that a resume needs no quorum
            for site in self._training:  # a removed site keeps its share of a method's state
                facts = self.enrolled[site]
                yield site, Tensors({"counts": facts["counts"][:2], "minimum": facts["minimum"]})
            return
        message = messages.encode_task(task, self._run, self._study)
        width = getattr(task, "weights", {}).get("head.weight", torch.zeros(0)).shape[-1]
        most_bytes = 3 * len(message) + 16 * width**2 + 2**23  # room for controls, or moments
        self._link.post(message, sites)
        try:
            replied = self._wait(task, sites)
            for site in sites:
                if site not in replied:
                    is_member = site in self._link.members
                    yield (
                        site,
                        tasks.Failure("did not answer in time" if is_member else "was removed"),
                    )
                elif (reply := self._link.take(site, most_bytes)) is None:
                    yield site, tasks.Failure("sent a reply that is too large")
                else:
                    yield site, messages.decode_reply(reply)
        finally:
            self._link.withdraw()

    def _is_no_error(self, site: str) -> bool:
        short = self._link.take(site, _ERROR_BYTES)
        return short is None or isinstance(messages.decode_reply(short), Tensors)

    def _wait(self, task: messages.Task, sites: Sequence[str]) -> set[str]:
        """Without a quorum it waits on, so that restarting a dead process is all that it takes."""
        needed = (
            len(sites) if isinstance(task, tasks.OF_ROUND_0) else self._study.quorum_of(len(sites))
        )
        started, remarks = time.monotonic(), 0
        while True:
            replied, disconnected = self._link.poll()
            awaited = set(sites) & set(self._link.members) - replied
            waited = time.monotonic() - started
            is_over = waited > self._study.round_timeout or awaited <= disconnected
            if not awaited or (is_over and sum(map(self._is_no_error, replied)) >= needed):
                return replied
            if waited > _PATIENCE * 3**remarks:
                remarks += 1
                names = [
                    s + " (not connected)" * (s in disconnected) for s in sites if s in awaited
                ]
                hint = " --without NAME begins without one." * isinstance(task, messages.Enrol)
                announce(f"Waiting for {some_of(names)}, after {duration(waited)}.{hint}")

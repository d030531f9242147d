"""The transport to real sites, over any engine that can carry bytes."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from oncofed.base.grouping import gather
from oncofed.base.progress import announce
from oncofed.base.tensors import Tensors
from oncofed.base.wording import duration, some_of
from oncofed.deploy import messages
from oncofed.deploy.desk import Desk
from oncofed.deploy.weight_bundles import LACKING, BundleKind, BundlePacker, WeightBundle
from oncofed.federation import queries
from oncofed.federation.failures import Failure
from oncofed.federation.layouts import RunContext
from oncofed.federation.transport import Reply
from oncofed.models.roles import Roles
from oncofed.models.signature import PLAIN
from oncofed.study.schema import Study, method_of

_ERROR_BYTES = 256  # no error code takes more
_PATIENCE = 30  # seconds, before saying whom it waits for
_NOTICEABLE = 5  # seconds, before the federation's status says so
_ENROLLING = "enrolling"


class Link(Protocol):
    """Carries one message at a time to each site, and keeps trying to until it is withdrawn."""

    @property
    def members(self) -> list[str]:
        """The sites that belong to the federation now."""

    @property
    def keys(self) -> Mapping[str, str]:
        """The public signing keys that came with the sites' requests, where any did."""

    def post(self, message: bytes, sites: Sequence[str]) -> None:
        """Sends the message to these sites, in place of any earlier one and its reply."""

    def poll(self) -> tuple[set[str], set[str]]:
        """Waits briefly, and returns the sites that have replied and the disconnected ones."""

    def take(self, site: str, most_bytes: int) -> bytes | None:
        """Returns the site's reply, or None if that is too large."""

    def withdraw(self) -> None:
        """Takes every message back, and deletes the replies."""


class Among:
    """A `Link` to only some of another link's sites."""

    def __init__(self, link: Link, is_chosen: Callable[[str], bool]) -> None:
        self._link, self._is_chosen = link, is_chosen
        self.post, self.poll = link.post, link.poll
        self.take, self.withdraw = link.take, link.withdraw

    @property
    def members(self) -> list[str]:
        return list(filter(self._is_chosen, self._link.members))

    @property
    def keys(self) -> Mapping[str, str]:
        return self._link.keys


class Remote:
    """A `Transport` that encodes queries, sends each weight bundle once, and awaits a quorum."""

    def __init__(
        self, link: Link, header: messages.RunHeader, context: RunContext, desk: Desk | None = None
    ) -> None:
        self._link, self._settings, self._context = link, context.settings, context
        self._desk, self._stage = desk or Desk(), _ENROLLING
        self.header = header
        self.n_fits_in_step = 1  # a site answers all of those before it replies to any
        self._packer = BundlePacker(context.roles, is_published=bool(header.blueprint))
        self._sent: dict[str, set[BundleKind]] = {}  # to each site, with the query under way
        self._disconnected: set[str] = set()

    @classmethod
    def without_model(cls, link: Link, header: messages.RunHeader) -> "Remote":
        """Returns a transport for queries that hold no weights, and have empty replies."""
        study = Study(round_timeout=_PATIENCE)
        return cls(link, header, RunContext(method_of(study), Roles((), (), (), ()), PLAIN, study))

    @property
    def members(self) -> Sequence[str]:
        return self._link.members

    def ask(
        self,
        query: queries.Query,
        sites: Sequence[str],
        attempt: messages.Attempt | None = None,
        needed: int | None = None,
    ) -> Iterator[tuple[str, Reply]]:
        """Yields each site's reply, or its failure.

        attempt: at a masked sum. needed: how many replies to wait for, if not as usual.
        """
        message = messages.QueryMessage(self.header, query, attempt=attempt)
        if needed is None:
            needed = len(sites) if query.needs_every_site else self._settings.quorum_of(len(sites))
        self._sent = {site: set() for site in sites}
        lacking: dict[frozenset[BundleKind], list[str]] = {frozenset(): list(sites)}
        if isinstance(query, queries.WithWeights):
            loose, bundles = self._packer.pack(query.weights)
            message = replace(message, query=replace(query, weights=loose), bundles=bundles)
            lacking = gather(sites, self._packer.lacking_at)
        elif isinstance(query, queries.Enrol) and not self.header.fit:
            announce(f"Enrolling {some_of(sites)}.")
        try:
            for enclosed, alike in lacking.items():
                self._post(message, alike, enclosed)
            replied = self._wait(message, sites, needed)
            for site in sites:
                reply = self._take(site, query) if site in replied else self._silence(site)
                if message.bundles and isinstance(reply, Tensors):
                    self._packer.note_arrival(site)
                yield site, reply
        finally:
            self._link.withdraw()

    def _post(
        self, message: messages.QueryMessage, sites: list[str], enclosed: Collection[BundleKind]
    ) -> None:
        """Sends the query with the enclosed bundles, and only the digests of the others."""
        bundles = {
            kind: bundle if kind in enclosed else WeightBundle(bundle.digest)
            for kind, bundle in message.bundles.items()
        }
        self._link.post(messages.encode_query(replace(message, bundles=bundles)), sites)
        for site in sites:
            self._sent[site].update(enclosed)

    def _wait(self, message: messages.QueryMessage, sites: Sequence[str], needed: int) -> set[str]:
        """Returns the sites that replied.

        Without a quorum it waits on, so that restarting a dead process is all that it takes.
        """
        failures: dict[str, Failure | None] = {}  # of each site that has replied
        started, remarks = time.monotonic(), 0
        while True:
            replied, disconnected = self._link.poll()
            self._disconnected = disconnected
            for site in replied - failures.keys():
                failure = self._failure_at(site)
                if not self._send_what_is_lacking(message, site, failure):
                    failures[site] = failure
            awaited = set(sites) & set(self._link.members) - failures.keys()
            waited = time.monotonic() - started
            is_over = (
                waited > self._settings.round_timeout * self.n_fits_in_step
                or awaited <= disconnected
            )
            has_quorum = sum(failure is None for failure in failures.values()) >= needed
            if not awaited or (is_over and has_quorum):
                return set(failures)
            if waited > _NOTICEABLE or not isinstance(message.query, queries.Propose):
                self._note_stage(message.query, awaited if waited > _NOTICEABLE else ())
            if waited > _PATIENCE * 3**remarks:
                remarks += 1
                names = [
                    f"{s} (not connected)" if s in disconnected else s
                    for s in sites
                    if s in awaited
                ]
                is_first = isinstance(
                    message.query, queries.Identify | queries.Propose | queries.Deal | queries.Enrol
                )
                hint = " --without NAME begins without one." if is_first else ""
                fold = f" in fold {self.header.fit}" if self.header.fit else ""
                announce(f"Waiting for {some_of(names)}{fold}, after {duration(waited)}.{hint}")

    def _note_stage(self, query: queries.Query, awaited: Collection[str]) -> None:
        if query.round_number:
            self._stage = f"training, in round {query.round_number}"
        elif isinstance(query, queries.Deliver | queries.ShareResults):
            self._stage = "delivering"
        elif query.family == "test":
            self._stage = "testing"
        elif isinstance(query, queries.WithWeights) and self._stage == _ENROLLING:
            self._stage = "solving the head"
        self._desk.note(self.header.run, self._stage, awaited)

    def _send_what_is_lacking(
        self, message: messages.QueryMessage, site: str, failure: Failure | None
    ) -> bool:
        """Sends the query again if the site asks for a bundle not yet sent with it. True if so."""
        for kind in (message.bundles.keys() & LACKING.keys()) - self._sent[site]:
            if failure and failure.code == LACKING[kind]:
                self._post(message, [site], {kind})
                return True
        return False

    def _failure_at(self, site: str) -> Failure | None:
        """Returns the failure that the site reported, if it did. A long reply is left unread."""
        short = self._link.take(site, _ERROR_BYTES)
        reply = None if short is None else messages.decode_reply(short)
        return reply if isinstance(reply, Failure) else None

    def _take(self, site: str, query: queries.Query) -> Reply:
        encoded = self._link.take(site, most_bytes=2 * query.reply_bytes(self._context) + 2**20)
        if encoded is None:
            return Failure("sent a reply that is too large")
        return messages.decode_reply(encoded)

    def _silence(self, site: str) -> Failure:
        if site not in self._link.members:
            return Failure("was removed")
        return Failure(
            "was not connected" if site in self._disconnected else "did not answer in time"
        )

"""The coordinator's side of secure aggregation. docs/guarantees.md has the protocol."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from oncofed.base import formats
from oncofed.base.errors import OncofedError, RunFailedError
from oncofed.base.tensors import Tensors
from oncofed.base.wording import counted, some_of
from oncofed.deploy.messages import Attempt, digest_of
from oncofed.deploy.remote import Remote
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import InFixedPoint, ReplyTotal, add_replies
from oncofed.federation.coordinator.cover import single_site_classes
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.failures import MISSHAPEN, Failure, described
from oncofed.federation.layouts import RunContext, integers, layout_of
from oncofed.federation.transport import Reply
from oncofed.privacy.masks import add_mask
from oncofed.study.schema import Study

_NO_KEYS = {"keys": {}, "fewest": 0, "latest": 0, "opened": {}, "sets": {}}


class Attempts:
    """The durable record of a run's masked sums, which all its folds share."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._record: dict[str, Any] = formats.ATTEMPTS.read(path) if path.exists() else _NO_KEYS

    def __getitem__(self, key: str) -> Any:
        return self._record[key]

    def note(self, **changes: Any) -> None:
        self._record = self._record | changes
        formats.ATTEMPTS.write(self._path, self._record)


class MaskedSums(InFixedPoint):
    """Adds up real sites' masked replies, and removes the masks.

    It notes each attempt before it opens it, so that after a crash it asks for the same one.
    """

    def __init__(self, remote: Remote, context: RunContext, study: Study, record: Attempts) -> None:
        super().__init__(remote, context)
        self._remote, self._frozen = remote, context.roles.frozen
        self._study, self._record = study, record
        self.roster = Roster()  # of an exact study, whose totals must each be of several sites

    def use_keys(self, offers: Mapping[str, Tensors]) -> None:
        """Stores the keys in the sites' replies to `Propose`. Only sites can verify them."""
        keys = {
            site: {part: offer[part].numpy().tobytes().hex() for part in ("key", "signature")}
            for site, offer in offers.items()
        }
        self._record.note(keys=keys, fewest=max(int(offer["fewest"]) for offer in offers.values()))

    def _sum_of(self, query: queries.Query, sites: Sequence[str]) -> ReplyTotal:
        name, family, record = self._name_of(query), query.family, self._record
        failures: dict[str, Failure] = {}
        if opened := record["opened"].get(name):
            number, chosen, is_fixed = opened["number"], opened["sites"], True
        else:
            number, chosen = 0, record["sets"].get(family, list(sites))
            may_shrink = family in ("round", "test") and not self._study.epsilon
            is_fixed = family in record["sets"] or not may_shrink
        failures |= {
            site: Failure("was away when the sites of this sum were settled")
            for site in sites
            if site not in chosen
        }
        if len(chosen) < record["fewest"]:
            raise OncofedError(
                f"Only {counted(len(chosen), 'site')} could be in a sum, and the sites' rosters or "
                f"policies ask for {record['fewest']}. Bring more sites that have enough patients."
            )
        fewest = max(record["fewest"], self._study.quorum_of(len(sites)))
        # A round can do without its validation, and so need not wait for a site that has gone.
        must_wait = opened or (is_fixed and not isinstance(query, queries.Validate))
        while True:
            if not opened:
                self._check_has_cover(query, chosen)
                self._record.note(latest=(number := self._record["latest"] + 1))
            attempt = Attempt(number=number, keys={site: record["keys"][site] for site in chosen})
            summed = add_replies(
                self._uploads(query, attempt, len(chosen) if must_wait else fewest)
            )
            if not summed.failures:
                break
            failures, chosen = failures | summed.failures, summed.sites
            is_strict = family == "round" and self._study.on_bad_update == "stop"
            if is_fixed or is_strict or len(chosen) < fewest:
                return ReplyTotal(Tensors(), [], failures)
        self._record.note(
            opened=record["opened"] | {name: {"number": number, "sites": chosen}},
            sets=record["sets"] | ({} if family == "round" else {family: chosen}),
        )
        self._remove_own_masks(summed, number)
        return ReplyTotal(summed.sums, chosen, failures)

    def _check_has_cover(self, query: queries.Query, sites: Sequence[str]) -> None:
        """Refuses to test without some sites, if a class's total would then be one site's own."""
        present = {site: member for site, member in self.roster.items() if site in sites}
        if query.family != "test" or len(present) == len(self.roster):
            return
        if lone := [site for site, _ in single_site_classes(present, "test")]:
            raise OncofedError(
                f"Without {some_of([site for site in self.roster if site not in present])}, masks "
                f'could not hide the test of "{lone[0]}". The model is trained: run the same '
                "command again when every site is back."
            )

    def _uploads(
        self, query: queries.Query, attempt: Attempt, needed: int
    ) -> Iterator[tuple[str, Reply]]:
        values = sum(math.prod(shape) for shape, _ in query.layout(self.context).values())
        for site, reply in self._remote.ask(query, list(attempt.keys), attempt, needed):
            if isinstance(reply, Tensors) and layout_of(reply) != integers(masked=(values + 1,)):
                reply = MISSHAPEN
            self.traffic.count(site, query, reply)
            yield site, reply

    def _remove_own_masks(self, summed: ReplyTotal, attempt: int) -> None:
        seeds = dict(self.singles(queries.Unmask(attempt), summed.sites))
        if failures := {site: seed for site, seed in seeds.items() if isinstance(seed, Failure)}:
            way_out = (
                ""
                if self._study.epsilon
                else " To end at the last finished round, give that as --rounds."
            )
            raise RunFailedError(
                f"{some_of(described(failures), 3, ' ')} A masked sum that has begun to open needs "
                f"each of its sites.{way_out}"
            )
        for seed in seeds.values():
            assert isinstance(seed, Tensors)
            add_mask(summed.sums["masked"], seed["seed"].numpy().tobytes(), -1)

    def _name_of(self, query: queries.Query) -> str:
        fit = self._remote.header.fit
        return digest_of(query, leaving_out=self._frozen) + (f" in fold {fit}" if fit else "")

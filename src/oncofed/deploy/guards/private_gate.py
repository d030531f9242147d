"""Holds a private study to its budget: each kind of reply leaves once, after it is paid for."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from oncofed.base.errors import DamagedError, OncofedError, RunFailedError
from oncofed.base.tensors import Tensors
from oncofed.deploy.guards.gate import Compute, StudyGate
from oncofed.deploy.guards.journal import Journal, Release
from oncofed.deploy.guards.masking import Masker
from oncofed.deploy.messages import QueryMessage, RunHeader
from oncofed.deploy.settings import SiteSettings
from oncofed.federation import queries
from oncofed.federation.failures import Code, RefusalError
from oncofed.privacy.ledger import Ledger
from oncofed.runs.protections.private import budget_of
from oncofed.study.schema import Study


class PrivateGate(StudyGate):
    journal: Journal

    def __init__(
        self, site: str, folder: Path, header: RunHeader, study: Study, policy: SiteSettings
    ) -> None:
        super().__init__(site, folder, header, study, policy)
        self._shares_noise = False  # in the reply under way
        self._charge(None)

    def _reply_for(
        self, message: QueryMessage, release: Release, masker: Masker | None, compute: Compute
    ) -> Callable[[], Tensors]:
        query, attempt = message.query, message.attempt
        if message.header.fit:
            raise RefusalError(Code.BAD_MESSAGE, "a private study has one fit")
        record = self.journal.record
        unsettled = record["tries"].keys() - record["releases"]
        if any(kind.__name__ in unsettled for kind in query.rests_on):
            raise RefusalError(Code.BAD_MESSAGE, "it rests on a reply whose noise is not settled")
        self._shares_noise = False
        if isinstance(query, queries.Noised):
            n_summed = len(attempt.keys) if masker and attempt and query.is_summed else 1
            if query.n_sharing_sites not in (1, n_summed):
                raise RefusalError(Code.BAD_MESSAGE, "it counts on noise that no site adds")
            if self.journal.record["shares_noise"] and not self._trusts(masker):
                self.journal.note(shares_noise=False)
            if query.also_spends:
                self.journal.reply(Release(query.also_spends.__name__, release.question), Tensors)
            self._shares_noise = record["shares_noise"] and query.n_sharing_sites > 1
            query = query if self._shares_noise else replace(query, n_sharing_sites=1)
        return partial(self._paid_for, query, release, partial(compute, query))

    def _receive(self, message: QueryMessage, query: queries.Deliver, compute: Compute) -> Tensors:
        """Takes the run's one model, which is stored and scored once."""
        model = self._release_of(replace(message, query=replace(query, personal_heads=False)))
        if query.personal_heads:
            self.journal.reply(model, Tensors)  # refuses another model than the one before
            model = replace(model, name="Personal")
        if model.name not in self.journal.record["releases"]:
            self.journal.count_try(model)
        return self.journal.reply(model, partial(compute, query))

    def _name_of(self, query: queries.Query, question: str) -> str:
        """Each kind of query has one share of the budget, and so is answered once."""
        return query.name

    def _paid_for(
        self, query: queries.Query, release: Release, reply: Callable[[], Tensors]
    ) -> Tensors:
        """Computes a reply under ε, and charges the ledger for it.

        A failure that the data may have had a part in is an answer too, and is not retried.
        """
        self.journal.count_try(release)
        try:
            computed = reply()
        except Exception as error:
            if not _is_setup_error(error):
                self.journal.forfeit(release)
                self._charge(query)
            raise
        self._charge(query)
        return computed

    def _charge(self, query: queries.Query | None) -> None:
        """Charges for a reply before it leaves: the counts' small part of ε, or else all of it.

        Without a query, it only checks that the whole study would fit under the cap.
        """
        ledger, policy, key = Ledger(self._folder), self.policy, self.journal.record["charge"]
        budget, is_counts = budget_of(self.study), isinstance(query, queries.Enrol)
        cost = budget.epsilon_of_counts if is_counts else budget.epsilon, budget.delta
        caps = (
            (policy.epsilon_cap, policy.delta_cap) if policy.epsilon_cap else (math.inf, math.inf)
        )
        is_shared = self._shares_noise
        alone = (
            budget.epsilon_alone(len(self.header.sites)) if is_shared and not is_counts else None
        )
        try:
            keys = {charge.key for charge in ledger.charges() if charge.run == self.header.run}
            if keys and key not in keys:  # or one approval would be spent twice
                raise RefusalError(Code.STATE_LOST, "it was charged, and its journal is gone")
            if (study := self.header.as_approved).run != self.header.run:
                # One charge covers all outcomes. Each one's own entry shows that it has begun.
                if query and ledger.has_room(study.digest, cost, caps):
                    ledger.charge(key, self.header.run, (0, 0), caps)
                key = study.digest
            if query:
                has_room = ledger.charge(key, study.run, cost, caps, alone)
            else:
                has_room = ledger.has_room(key, cost, caps)
        except DamagedError as error:
            raise RefusalError(Code.LEDGER) from error
        if not has_room:
            raise RefusalError(
                Code.OVER_CAP,
                "ε = {:g} and δ = {:g}, beside the ε = {:g} and δ = {:g} that are spent, would "
                "pass the cap".format(*cost, *ledger.spent(leaving_out=key)),
            )


def _is_setup_error(error: Exception) -> bool:
    """Says whether no image had a part in an error, as with lacking weights or a full disk.

    A lack of memory may rest on the images.
    """
    if isinstance(error, RefusalError):
        return error.code not in (Code.NOT_FINITE, Code.WRONG_LAYOUT)
    return isinstance(error, OncofedError) and not isinstance(error, RunFailedError)


def gate_for(study: Study) -> type[StudyGate]:
    return PrivateGate if study.epsilon else StudyGate

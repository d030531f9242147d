"""Holds one study to a site's consent, and passes its replies through the journal and the masks."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from oncofed.base.errors import DamagedError, OncofedError, RunFailedError
from oncofed.base.tensor_file import digest_of_tensors
from oncofed.base.tensors import Tensors
from oncofed.deploy.guards.consent import check_is_approved, check_is_in_scope, check_policy
from oncofed.deploy.guards.journal import Journal, Release
from oncofed.deploy.guards.masking import Masker, roster_of_study
from oncofed.deploy.meanings import label_digests
from oncofed.deploy.messages import QueryMessage, RunHeader, digest_of
from oncofed.deploy.settings import SiteSettings
from oncofed.federation import queries
from oncofed.federation.failures import Code, RefusalError
from oncofed.privacy.identity import KeyRoster, Keys
from oncofed.privacy.ledger import Ledger
from oncofed.runs import folder as files
from oncofed.runs.protections.private import budget_of
from oncofed.study.schema import Study

Compute = Callable[[queries.Query], Tensors]  # gives the reply that `release` lets out


class StudyGate:
    """Checks consent for each query of a study, and charges, records and masks each reply."""

    def __init__(
        self, site: str, folder: Path, header: RunHeader, study: Study, policy: SiteSettings
    ) -> None:
        """Raises `RefusalError` for a study that the policy rules out. folder: the site's."""
        self.header, self.study, self.policy = header, study, policy
        self._site, self._folder, self.keys = site, folder, Keys(folder)
        check_policy(study, policy)
        self.journal: Journal | None = None
        self._shares_noise = False  # in the reply under way
        if study.epsilon or study.secure_aggregation:
            place = folder / files.RUNS / header.run / files.CHECKPOINT / "journal"
            self.journal = Journal(place, header.digest)
        if study.epsilon:
            self._charge(None)

    def answer(self, message: QueryMessage, compute: Compute) -> Tensors:
        query, attempt, study = message.query, message.attempt, self.study
        masker = self._approved_masker()
        if masker and self.policy.needs_masks:
            masker.check_has_no_strangers()
        if isinstance(query, queries.Propose):
            meanings = Tensors({"meanings": label_digests(study)})
            return meanings | self._terms(masker) if masker else meanings
        check_is_in_scope(query, study)
        if not self.journal:
            return compute(query)
        if masker and isinstance(query, queries.Unmask):
            return masker.unmask(query.attempt)
        if isinstance(query, queries.Deliver):
            return self._receive(message, query, compute)
        if isinstance(query, queries.Noised):
            if query.n_sharing_sites != (len(attempt.keys) if masker and attempt else 1):
                raise RefusalError(Code.BAD_MESSAGE, "it counts on noise that no site adds")
            if self.journal.record["shares_noise"] and not self._trusts(masker):
                self.journal.note(shares_noise=False)
            self._shares_noise = self.journal.record["shares_noise"]
            query = query if self._shares_noise else replace(query, n_sharing_sites=1)
        release, reply = self._release_of(message), partial(compute, query)
        if study.epsilon:
            reply = partial(self._paid_for, query, release, reply)
        if isinstance(query, queries.Noised) and query.also_spends:
            self.journal.reply(Release(query.also_spends.__name__, release.question), Tensors)
        if not (masker and query.is_summed):
            return self.journal.reply(release, reply)
        if not attempt:
            raise RefusalError(Code.BAD_MESSAGE, "a sum must be masked")
        return masker.mask(release, attempt, reply)

    def _approved_masker(self) -> Masker | None:
        """Refuses a study that is not approved, and pins the keys of a masked one that is.

        It is done for each query, since the officer may decline, confirm or forget at any time.
        """
        header, masker, roster = self.header, None, KeyRoster({})
        if self.journal and self.study.secure_aggregation:
            roster = roster_of_study(self._site, self.keys, header.sites, header.keys)
            masker = Masker(
                self._site, self.keys, roster, self.journal, self.policy.fewest_sites or 0
            )
            if len(roster.keys) < masker.fewest:
                raise RefusalError(Code.TOO_FEW_SITES, f"a sum needs {masker.fewest} sites")
        check_is_approved(self._folder, header, self.study, self.policy, roster)
        self.keys.pin(roster)
        return masker

    def _trusts(self, masker: Masker | None) -> bool:
        """Says whether the site may rely on the others' noise now. Its officer can undo that."""
        return bool(masker and masker.is_confirmed and self.policy.share_noise)

    def _terms(self, masker: Masker) -> Tensors:
        """Returns the site's key for this run, and whether it shares noise.

        Its first sum settles the latter.
        """
        assert self.journal
        if not self.journal.record["attempts"]:
            self.journal.note(shares_noise=self._trusts(masker))
        return masker.offer() | {"shares": torch.tensor(int(self.journal.record["shares_noise"]))}

    def _receive(self, message: QueryMessage, query: queries.Deliver, compute: Compute) -> Tensors:
        """Takes the final model. Under ε a run has only one, which is stored and scored once."""
        assert self.journal
        self.journal.discard()
        if not self.study.epsilon:
            return compute(query)
        model = self._release_of(replace(message, query=replace(query, personal_heads=False)))
        if query.personal_heads:
            self.journal.reply(model, Tensors)  # refuses another model than the one before
            model = replace(model, name="Personal")
        if model.name not in self.journal.record["releases"]:
            self.journal.count_try(model)
        return self.journal.reply(model, partial(compute, query))

    def _release_of(self, message: QueryMessage) -> Release:
        query = message.query
        bundles = sorted(
            bundle.digest for kind, bundle in message.bundles.items() if kind != "step"
        )
        # Masks cancel only between sites that were asked the same, and so left the same out.
        left_out = [f"{split}/{label}" for split, label in sorted(set(self.header.left_out))]
        content = " ".join([digest_of(query), *bundles, *left_out])
        question = hashlib.sha256(content.encode()).hexdigest()
        if isinstance(query, queries.WithWeights) and query.round_number:
            model = " ".join([digest_of_tensors(query.weights), *bundles])
            same_model = hashlib.sha256(model.encode()).hexdigest()
            return Release(f"round-{query.round_number}", question, same_model, query.round_number)
        # Under ε each kind has one share of the budget, and so is answered once.
        name = type(query).__name__ + ("" if self.study.epsilon else f"-{question[:32]}")
        return Release(name, question, query.family, is_lasting=query.is_lasting)

    def _paid_for(
        self, query: queries.Query, release: Release, reply: Callable[[], Tensors]
    ) -> Tensors:
        """Computes a reply under ε, and charges the ledger for it.

        A failure that the data may have had a part in is an answer too, and is not retried.
        """
        assert self.journal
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
        assert self.journal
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
            if query:
                has_room = ledger.charge(key, self.header.run, cost, caps, alone)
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

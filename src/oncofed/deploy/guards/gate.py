"""Holds one study to a site's consent, and passes its replies through the journal and the masks."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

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
from oncofed.runs import folder as files
from oncofed.study.schema import Study

Compute = Callable[[queries.Query], Tensors]  # gives the reply that `release` lets out


class StudyGate:
    """Checks consent for each query of a study, and records and masks each reply."""

    def __init__(
        self, site: str, folder: Path, header: RunHeader, study: Study, policy: SiteSettings
    ) -> None:
        """Raises `RefusalError` for a study that the policy rules out. folder: the site's."""
        self.header, self.study, self.policy = header, study, policy
        self._site, self._folder, self.keys = site, folder, Keys(folder)
        check_policy(study, header.question, policy)
        self.journal: Journal | None = None
        if study.epsilon or study.secure_aggregation:
            place = folder / files.RUNS / header.run / files.CHECKPOINT / "journal"
            self.journal = Journal(place, header.digest)

    def answer(self, message: QueryMessage, compute: Compute) -> Tensors:
        query, attempt, study = message.query, message.attempt, self.study
        masker = self._approved_masker()
        if masker and self.policy.needs_masks:
            masker.check_has_no_strangers()
        if isinstance(query, queries.Propose):
            digests = label_digests(study)  # which a study that names its outcome has no use for
            meanings = Tensors({"meanings": digests * (not self.header.question.label_column)})
            return meanings | self._terms(masker) if masker else meanings
        check_is_in_scope(query, study)
        if not (self.journal and query.is_journalled):
            return compute(query)
        if masker and isinstance(query, queries.Unmask):
            return masker.unmask(query.attempt)
        if isinstance(query, queries.Deliver):
            self.journal.discard()
            return self._receive(message, query, compute)
        release = self._release_of(message)
        reply = self._reply_for(message, release, masker, compute)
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
        check_is_approved(self._folder, header.as_approved, self.study, self.policy, roster)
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

    def _reply_for(
        self, message: QueryMessage, release: Release, masker: Masker | None, compute: Compute
    ) -> Callable[[], Tensors]:
        """Returns what computes the reply, should the journal not have it already."""
        return partial(compute, message.query)

    def _receive(self, message: QueryMessage, query: queries.Deliver, compute: Compute) -> Tensors:
        return compute(query)

    def _name_of(self, query: queries.Query, question: str) -> str:
        """Names a release in the journal, which answers each name for one question only."""
        return f"{type(query).__name__}-{question[:32]}"

    def _release_of(self, message: QueryMessage) -> Release:
        query = message.query
        bundles = sorted(
            bundle.digest for kind, bundle in message.bundles.items() if kind != "step"
        )
        # Masks cancel only between sites that were asked the same, and so left the same out.
        left_out = [f"{split}/{label}" for split, label in sorted(set(message.header.left_out))]
        # With the fold in the question, no two folds' sums have the same masks.
        prefix = f"fold-{fit}-" if (fit := message.header.fit) else ""
        content = prefix + " ".join([digest_of(query), *bundles, *left_out])
        question = hashlib.sha256(content.encode()).hexdigest()
        if isinstance(query, queries.WithWeights) and query.round_number:
            model = " ".join([digest_of_tensors(query.weights), *bundles])
            same_model = hashlib.sha256(model.encode()).hexdigest()
            name = f"{prefix}round-{query.round_number}"
            return Release(name, question, same_model, query.round_number, fit=fit)
        if query.is_answered_once:
            return Release(query.name, "any", is_lasting=True)
        name = self._name_of(query, question)
        return Release(name, question, query.family, is_lasting=query.is_lasting, fit=fit)

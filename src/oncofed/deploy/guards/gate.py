"""Holds one study to a site's policy, and passes its replies through the journal and the masks."""

import hashlib
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

from oncofed.base.errors import DamagedError, OncofedError
from oncofed.base.tensor_file import digest_of_tensors
from oncofed.base.tensors import Tensors
from oncofed.data.sources.labels import plain
from oncofed.deploy.guards.description import description_of
from oncofed.deploy.guards.journal import Journal, Release
from oncofed.deploy.guards.masking import Masker
from oncofed.deploy.guards.review import HeldStudies
from oncofed.deploy.messages import Heading, TaskMessage, digest_of
from oncofed.deploy.settings import SiteSettings
from oncofed.federation import tasks
from oncofed.federation.failures import Code, RefusalError
from oncofed.privacy.identity import Keys
from oncofed.privacy.ledger import Ledger
from oncofed.runs import folder as files
from oncofed.runs.guarantee import check_can_add_noise
from oncofed.study.schema import Study


class Gate:
    def __init__(
        self, site: str, folder: Path, heading: Heading, study: Study, policy: SiteSettings
    ) -> None:
        """folder: the site's. Raises `RefusalError` for a study that its policy rules out."""
        self.heading, self.study, self._folder, self.policy = heading, study, folder, policy
        self.keys = Keys(folder)
        if policy.needs_masks and not study.secure_aggregation:
            raise RefusalError(Code.NEEDS_MASKS, "this site requires secure aggregation")
        if policy.epsilon_cap and not study.epsilon:
            raise RefusalError(Code.NEEDS_NOISE, "this site caps ε, and the study has none")
        if study.epsilon and set(map(plain, study.classes)) != set(map(plain, policy.classes)):
            # Whether the data suits a list of classes would show whether one patient has another.
            raise RefusalError(
                Code.CLASSES, "under ε, a study's classes must be this site's --classes"
            )
        self.journal: Journal | None = None
        self._masker: Masker | None = None
        if study.epsilon or study.secure_aggregation:
            place = folder / files.RUNS / heading.run / files.CHECKPOINT / "journal"
            self.journal = Journal(place, heading.digest)
        if self.journal and study.secure_aggregation:
            self._masker = Masker(site, self.keys, self.journal, policy.fewest_sites or 0)
            if strangers := set(heading.sites) - self._masker.roster.keys.keys():
                raise RefusalError(Code.ROSTER, f"the roster lacks {', '.join(sorted(strangers))}")
            if len(heading.sites) < self._masker.fewest:
                raise RefusalError(Code.TOO_FEW_SITES, f"a sum needs {self._masker.fewest} sites")
        if study.epsilon:
            check_can_add_noise(study)
            self._spend(is_final=False)

    def answer(self, message: TaskMessage, compute: Callable[[], Tensors]) -> Tensors:
        """compute: gives the reply that `release` lets out."""
        task, attempt, masker = message.task, message.attempt, self._masker
        self._check_is_approved()
        if isinstance(task, tasks.Propose):
            return masker.offer() if masker else Tensors()
        if not self.journal:
            return compute()
        kinds = tasks.answered(is_masked=bool(masker), is_noised=bool(self.study.epsilon))
        if type(task) not in kinds:
            raise RefusalError(Code.BAD_MESSAGE, "this kind of run has no such task")
        if masker and isinstance(task, tasks.Unmask):
            return masker.unmask(task.attempt)
        if isinstance(task, tasks.Deliver):
            self.journal.discard()
            return compute()
        if isinstance(task, tasks.Noised) and task.sharers != (
            len(attempt.keys) if masker and attempt else 1
        ):
            raise RefusalError(Code.BAD_MESSAGE, "the noise would be shared by sites that add none")
        release = self._release_of(message)
        if self.study.epsilon:
            compute = partial(self._paid_for, release, compute)
        if isinstance(task, tasks.SumContrasts) and task.replaces_products:
            self.journal.reply(Release(tasks.SumProducts.__name__, release.question), Tensors)
        if not masker or isinstance(task, tasks.Enrol):
            return self.journal.reply(release, compute)
        if not attempt or not attempt.keys.keys() <= set(self.heading.sites):
            raise RefusalError(
                Code.BAD_MESSAGE, "a sum must be masked, among the study's own sites"
            )
        return masker.mask(release, attempt, compute)

    def _release_of(self, message: TaskMessage) -> Release:
        task, family = message.task, tasks.family_of(message.task)
        parcels = sorted(own.digest for kind, own in message.parcels.items() if kind != "step")
        question = hashlib.sha256(" ".join([digest_of(task), *parcels]).encode()).hexdigest()
        if isinstance(task, tasks.OfARound):
            model = " ".join([digest_of_tensors(task.weights), *parcels])
            same_model = hashlib.sha256(model.encode()).hexdigest()
            return Release(f"round-{task.round}", question, same_model, task.round)
        # Under ε each kind has one share of the budget, and so is answered once.
        name = type(task).__name__ + ("" if self.study.epsilon else f"-{question[:32]}")
        is_lasting = family == "test" or isinstance(task, tasks.Enrol | tasks.CountScores)
        return Release(name, question, family, is_lasting=is_lasting)

    def _paid_for(self, release: Release, compute: Callable[[], Tensors]) -> Tensors:
        """A failure that the noise may have had a part in is an answer too, and is not retried."""
        assert self.journal
        try:
            reply = compute()
        except Exception as error:
            if not _is_of_the_setup(error):
                self.journal.forfeit(release)
                self._spend(is_final=True)
            raise
        self._spend(is_final=True)
        return reply

    def _spend(self, *, is_final: bool) -> None:
        """Charges the whole run, before its first reply leaves; or only looks whether it could."""
        assert self.journal and self.study.epsilon
        ledger, policy, key = Ledger(self._folder), self.policy, self.journal.record["charge"]
        cost = self.study.epsilon, self.study.delta
        caps = (
            (policy.epsilon_cap, policy.delta_cap) if policy.epsilon_cap else (math.inf, math.inf)
        )
        try:
            if is_final:
                has_room = ledger.charge(key, self.heading.run, cost, caps)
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

    def _check_is_approved(self) -> None:
        if not self.policy.hold_studies:
            return
        heading, described = self.heading, description_of(self.heading, self.study)
        verdict = HeldStudies(self._folder).verdict_on(heading.run, heading.digest, described)
        if verdict == "waiting":
            raise RefusalError(Code.HELD, f"it awaits `oncofed federation review {self._folder}`")
        if verdict == "declined":
            raise RefusalError(Code.DECLINED, "it was declined, or is not the study that was held")


def _is_of_the_setup(error: Exception) -> bool:
    """Such as weights that are lacking, or a full disk."""
    if isinstance(error, RefusalError):
        return error.code not in (Code.NOT_FINITE, Code.WRONG_LAYOUT)
    return isinstance(error, OncofedError)

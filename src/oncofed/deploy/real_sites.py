"""The coordinator's end of a real run: a federation whose sites are reached through a link."""

import logging
import re
import secrets
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.progress import NOTICE, announce
from oncofed.data.account import DataAccount, task_of
from oncofed.data.covariates import listed_covariates
from oncofed.data.signature import Signature
from oncofed.deploy.masked_sums import MaskedSums
from oncofed.deploy.messages import Heading
from oncofed.deploy.proposal import propose, propose_again, protection_of, public_keys
from oncofed.deploy.remote import Link, Remote
from oncofed.deploy.sample_size import check_enough_patients
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.checkpoint import State
from oncofed.federation.coordinator.cover import left_out_in, without_lone_classes
from oncofed.federation.coordinator.roster import (
    Roster,
    bags_at,
    enrol,
    load_roster,
    save_roster,
    with_appearances,
)
from oncofed.federation.layouts import TALLIES, Layouts
from oncofed.models.classifier import Classifier
from oncofed.models.hub.names import is_published
from oncofed.models.names import weights_of
from oncofed.models.roles import roles_of
from oncofed.privacy.settings import check_enough_sites
from oncofed.runs import folder as files
from oncofed.runs.federation import Federation
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.learner import model_for
from oncofed.runs.results.model import RunResults
from oncofed.runs.resume import start_or_resume
from oncofed.runs.scoring.analyses import analysed_from_histogram, with_coarse_histograms
from oncofed.runs.scoring.testing import FromSums, Tests, tests_by
from oncofed.runs.scoring.totals import FromNoisyCounts, FromTotals
from oncofed.study.schema import Study, method_of

_ENROLMENT, _NAME, _ATTEMPTS = "enrolment.safetensors", "name.json", "attempts.json"
_TWICE = "A patient at two sites goes unnoticed, counts twice, and is protected less."
log = logging.getLogger(__name__)


def train_on_real_sites(
    study: Study, folder: RunFolder, link: Link, report: Report, fingerprint: str = ""
) -> RunResults:
    """Starts, resumes or extends the run. Only a rehearsal knows its data's fingerprint."""
    folder.check(study, kind=RealSites.kind)

    def connect() -> nullcontext[RealSites]:
        if folder.mark(RealSites.kind) is None:  # before it holds any file of ours
            folder.set_mark(RealSites.kind)
        federation = RealSites(study, folder, link, fingerprint)
        folder.begin(study, fingerprint, kind=RealSites.kind)
        return nullcontext(federation)

    return start_or_resume(
        study, folder, RealSites.kind, fingerprint, connect, report, analysed_from_histogram
    )


class RealSites(Federation):
    kind = "federation"
    round_log_level = NOTICE

    def __init__(self, study: Study, folder: RunFolder, link: Link, fingerprint: str) -> None:
        self.study, self.method, self._link = study, method_of(study), link
        self._warnings: list[str] = []
        self.checkpoints = folder / files.CHECKPOINT
        self._roster: Roster | None = None
        signature = Signature(listed_covariates(study.covariate), study.classes)
        # Sites with slides need no encoder, so its weights are fetched only after enrolment.
        self._lacks_weights = not is_published(study.model)
        bare = study.model_copy(update={"weights": "none"}) if self._lacks_weights else study
        model, self._superseded = model_for(bare, signature), ""
        if all((self.checkpoints / name).exists() for name in (_ENROLMENT, files.STATE)):
            self._name, self._roster = load_roster(self.checkpoints / _ENROLMENT)
        else:
            unnamed = Heading.of("run", study, model.blueprint, link.members)
            self._name = self._name_for(f"{unnamed.digest} {fingerprint}", folder)
        self._heading = Heading.of(self._name, study, model.blueprint, self._roster or link.members)
        self._heading = self._heading.model_copy(update={"supersedes": self._superseded})
        self._adopt(model)

    def _name_for(self, proposal: str, folder: RunFolder) -> str:
        """The same as last time for the same proposal, since sites approve and charge by name."""
        path = self.checkpoints / _NAME
        if path.exists():
            if (stored := formats.RUN_NAME.read(path))["proposal"] == proposal:
                return stored["name"]
            self._superseded = stored["name"]
        plain = re.sub("[^a-z0-9]+", "-", folder.path.name.lower()).strip("-")[:40] or "run"
        name = f"{plain}-{secrets.token_hex(4)}"
        (self.checkpoints / _ATTEMPTS).unlink(missing_ok=True)
        formats.RUN_NAME.write(path, {"name": name, "proposal": proposal})
        return name

    def _adopt(self, model: Classifier) -> None:
        study, self.model = self.study, model
        self.initial, self.roles = weights_of(model), roles_of(model, study.batchnorm)
        layouts = Layouts(self.method, self.roles, model.signature, study)
        remote = self._remote = Remote(self._link, self._heading, study, self.roles, layouts)
        self.aggregator = (
            MaskedSums(remote, layouts, self.roles, study, self.checkpoints / _ATTEMPTS)
            if study.secure_aggregation
            else Aggregator(remote, layouts)
        )

    def _tell_sites(self, **changes: Any) -> None:
        """Changes the heading of every later task."""
        self._heading = self._remote.heading = self._heading.model_copy(update=changes)

    def enrol(self) -> Roster:
        """Only the sites know whether they have slides, which call for another model."""
        roster = self._members()
        bags, self._warnings = bags_at(roster)
        for warning in self._warnings:
            log.warning(warning)
        if bags and self.study.pooling == "lesions":
            raise OncofedError(
                "--pooling lesions learns from boxes on single images, and these sites hold "
                "slides. Leave it out, with a new --out."
            )
        if bags or self._lacks_weights:
            self._adopt(model_for(self.study, replace(self.model.signature, bags=bags)))
        self._tell_sites(left_out=left_out_in(roster))
        if isinstance(self.aggregator, MaskedSums) and not self.study.epsilon:
            self.aggregator.roster = roster
        if not self._roster:
            if self.study.epsilon:
                check_enough_patients(self.study, roster)
            announce("Training has begun.")
        return roster

    def _members(self) -> Roster:
        """The sites that the run began with. They are stored, so that resuming needs no quorum."""
        members = self.aggregator.transport.members
        if not (members or self._roster):
            raise OncofedError("The federation has no sites. Approve a site's request first.")
        announce(f"The study is called {self._name}. {protection_of(self.study)}")
        if not self._roster:
            save_roster(self.checkpoints / _ENROLMENT, self._name, roster := self._new_roster())
            return roster
        if late := [site for site in members if site not in self._roster]:
            log.warning(f"{', '.join(late)} joined after this run began, and take no part in it.")
        propose_again(self._remote, [site for site in self._roster if site in members], self._name)
        return self._roster

    def _new_roster(self) -> Roster:
        study, aggregator = self.study, self.aggregator
        if study.secure_aggregation:
            check_enough_sites(len(aggregator.transport.members))
            self._tell_sites(keys=public_keys(aggregator, self._link.keys))
        terms = propose(aggregator, self._name)
        if isinstance(aggregator, MaskedSums):
            aggregator.use_keys(terms)
        elif not study.epsilon:  # nothing is lost if this run, should it fail, begins anew
            (self.checkpoints / _NAME).unlink()
        roster = enrol(aggregator, in_turn=not study.epsilon)
        if study.secure_aggregation and study.epsilon:
            roster = {
                s: replace(m, shares_noise=bool(terms[s]["shares"])) for s, m in roster.items()
            }
        elif study.secure_aggregation:
            roster = without_lone_classes(roster)
            check_enough_sites(sum(member.trains for member in roster.values()))
            self._tell_sites(left_out=left_out_in(roster))
        if study.epsilon and study.classes and not study.validation_share:
            roster = {site: member.without_validation() for site, member in roster.items()}
        return with_appearances(roster, aggregator, study)

    def test(self, roster: Roster, state: State) -> Tests:
        study, kept = self.study, state.kept(self.study.keep)
        kind = FromTotals if study.secure_aggregation else FromSums
        self._tester = (
            FromNoisyCounts(self.aggregator, roster, study)
            if study.epsilon
            else kind(self.aggregator, roster)
        )
        return tests_by(self._tester, kept, state.last, has_site_models=self.roles.has_site_models)

    def own_results(self, state: State) -> dict[str, Any]:
        kept, found = state.kept(self.study.keep), dict[str, Any]()
        if self.study.subgroup:
            found, warnings = self._tester.subgroups(kept, self.study.subgroup)
            for warning in warnings:
                log.warning(warning)
            self._warnings += warnings
        if self.study.personal_heads and not (self.study.secure_aggregation or self.study.epsilon):
            found["personal"] = self._tester.personal(kept)
        return found

    def write_own_files(self, results: RunResults, state: State, folder: RunFolder) -> RunResults:
        return with_coarse_histograms(analysed_from_histogram(results, self.study))

    def account(self, roster: Roster) -> tuple[DataAccount, list[str]]:
        tallies = {name: sum(m.tallies[name] for m in roster.values()) for name in TALLIES}
        classes = self.study.classes
        account = DataAccount(
            sources=[],
            class_names={
                name: label for label, name in enumerate(classes or ("not cancer", "cancer"))
            },
            **task_of(classes, self.model.signature.bags),
            images=sum(int(member.counts.sum()) for member in roster.values()),
            groups=tallies["groups"],
            images_with_patient=tallies["images_with_patient"],
            searched_for_copies=tallies["searched_for_copies"] == len(roster),
            images_with_copies=tallies["images_with_copies"],
            skipped=[],
            notes=[
                "Each site searched only its own images, so a patient at two sites goes unnoticed."
            ],
            synthetic=bool(tallies["synthetic"]),
        )
        if self.study.epsilon:
            with_ids = (m for m in roster.values() if m.tallies["images_with_patient"])
            changes = {
                "counts_patients": True,
                "groups": account.images,
                "images_with_patient": sum(int(member.counts.sum()) for member in with_ids),
                "notes": [_TWICE],
            }
            account = account.model_copy(update=changes)
        return account, self._warnings

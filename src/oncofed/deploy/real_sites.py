"""The coordinator's end of a real run: a federation whose sites are reached through a link."""

import re
import secrets
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.progress import NOTICE, announce
from oncofed.data.account import TALLIES, DataAccount, task_of
from oncofed.data.columns.covariates import listed_covariates
from oncofed.deploy.masked_sums import MaskedSums
from oncofed.deploy.messages import RunHeader
from oncofed.deploy.proposal import propose, propose_again, public_keys
from oncofed.deploy.remote import Link, Remote
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.cover import left_out_in
from oncofed.federation.coordinator.roster import Roster, bags_at, enrol, load_roster, save_roster
from oncofed.federation.layouts import RunContext
from oncofed.models.classifier import Classifier
from oncofed.models.hub.names import is_published
from oncofed.models.names import weights_of
from oncofed.models.roles import roles_of
from oncofed.models.signature import Signature
from oncofed.privacy.settings import check_enough_sites
from oncofed.runs import folder as files
from oncofed.runs.evaluation.analyses import analysed_from_histogram, with_coarse_histograms
from oncofed.runs.evaluation.evidence.contract import TestResults
from oncofed.runs.federation import Federation, Fit
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.learner import model_for
from oncofed.runs.results.model import FurtherScores, RunResults
from oncofed.runs.resume import start_or_resume
from oncofed.study.schema import Study, method_of
from oncofed.targets import target_for

_ENROLMENT, _NAME, _ATTEMPTS = "enrolment.safetensors", "name.json", "attempts.json"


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
    """A federation whose sites run on other machines, and are reached through a link."""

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
            unnamed = RunHeader.of("run", study, model.blueprint, link.members)
            self._name = self._name_for(f"{unnamed.digest} {fingerprint}", folder)
        self._header = RunHeader.of(
            self._name, study, model.blueprint, self._roster or link.members
        )
        self._header = self._header.model_copy(update={"supersedes": self._superseded})
        self._adopt(model)

    def _name_for(self, proposal: str, folder: RunFolder) -> str:
        """Names the run. A proposal keeps its name, since sites approve and charge by name."""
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
        context = RunContext(self.method, self.roles, model.signature, study)
        remote = self._remote = Remote(self._link, self._header, context)
        self.aggregator = (
            MaskedSums(remote, context, study, self.checkpoints / _ATTEMPTS)
            if study.secure_aggregation
            else Aggregator(remote, context)
        )

    def _tell_sites(self, **changes: Any) -> None:
        """Changes the header of every later query."""
        self._header = self._remote.header = self._header.model_copy(update=changes)

    def enrol(self) -> Roster:
        """Enrols the sites, and changes the model if they have slides, which only they know."""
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
            self.protection.check_sample_size(roster)
            announce("Training has begun.")
        return roster

    def _members(self) -> Roster:
        """Returns the run's first sites, which are stored so that resuming needs no quorum."""
        members = self.aggregator.transport.members
        if not (members or self._roster):
            raise OncofedError("The federation has no sites. Approve a site's request first.")
        announce(f"The study is called {self._name}. {self.protection.summary}")
        if not self._roster:
            save_roster(self.checkpoints / _ENROLMENT, self._name, roster := self._new_roster())
            return roster
        if late := [site for site in members if site not in self._roster]:
            log.warning(f"{', '.join(late)} joined after this run began, and take no part in it.")
        propose_again(self._remote, [site for site in self._roster if site in members], self._name)
        return self._roster

    def _new_roster(self) -> Roster:
        study, aggregator, protection = self.study, self.aggregator, self.protection
        if study.secure_aggregation:
            check_enough_sites(len(aggregator.transport.members))
            self._tell_sites(keys=public_keys(aggregator, self._link.keys))
        terms = propose(aggregator, self._name)
        if isinstance(aggregator, MaskedSums):
            aggregator.use_keys(terms)
        elif not study.epsilon:  # nothing is lost if this run, should it fail, begins anew
            (self.checkpoints / _NAME).unlink()
        roster = protection.with_terms(enrol(aggregator, in_turn=protection.enrols_in_turn), terms)
        self._tell_sites(left_out=left_out_in(roster))
        return protection.with_appearances(roster, aggregator)

    def test(self, fitted: Fit) -> TestResults:
        self._evidence = self.protection.evidence(self.aggregator, fitted.roster)
        models = fitted.kept, fitted.state.last
        return TestResults.of(self._evidence, *models, has_site_models=self.roles.has_site_models)

    def further_scores(self, fitted: Fit) -> FurtherScores:
        scores: FurtherScores = {}
        if self.study.subgroup:
            scores, warnings = self._evidence.subgroups(fitted.kept, self.study.subgroup)
            for warning in warnings:
                log.warning(warning)
            self._warnings += warnings
        if self.study.personal_heads and self.protection.shows_each_site:
            scores["personal"] = self._evidence.personal(fitted.kept)
        return scores

    def write_own_files(self, results: RunResults, fitted: Fit, folder: RunFolder) -> RunResults:
        return with_coarse_histograms(analysed_from_histogram(results, self.study))

    def account(self, roster: Roster) -> tuple[DataAccount, list[str]]:
        tallies = {name: sum(m.tallies[name] for m in roster.values()) for name in TALLIES}
        classes = self.study.classes
        account = DataAccount(
            sources=[],
            class_names={name: n for n, name in enumerate(target_for(classes).label_names)},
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
        return self.protection.real_account(account, roster), self._warnings

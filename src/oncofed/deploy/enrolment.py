"""Begins a study at real sites: names it, has it approved, and enrols the sites."""

import shutil
from dataclasses import replace

import torch

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.progress import announce
from oncofed.base.wording import listed
from oncofed.data.account import TALLIES, DataAccount, task_of
from oncofed.data.columns.covariates import listed_covariates
from oncofed.data.settings import members_of
from oncofed.data.slides.kinds import common_kind
from oncofed.deploy.desk import Desk
from oncofed.deploy.masked_sums import Attempts, MaskedSums
from oncofed.deploy.messages import RunHeader
from oncofed.deploy.naming import NAME, name_of_outcome, new_name
from oncofed.deploy.proposal import propose, propose_again, public_keys
from oncofed.deploy.question import Question
from oncofed.deploy.real_fit import ATTEMPTS, ENROLMENT, RealFit
from oncofed.deploy.real_study import fold_plan
from oncofed.deploy.remote import Link
from oncofed.deploy.scope import Scope
from oncofed.federation import queries
from oncofed.federation.coordinator.roster import (
    Roster,
    bags_at,
    enrol,
    from_all,
    load_roster,
    save_roster,
)
from oncofed.models.classifier import Classifier
from oncofed.models.hub.names import DEFAULT_ENCODER, is_published
from oncofed.models.settings import WITH_A_FINDER
from oncofed.models.signature import Signature
from oncofed.privacy.settings import check_enough_sites
from oncofed.runs import folder as files
from oncofed.runs.definition import ELSEWHERE
from oncofed.runs.folder import RunFolder
from oncofed.runs.learner import model_for, with_first_finder
from oncofed.study.schema import Study

HEADER = "header.json"  # in a checkpoint folder


class RealStudy(RealFit):
    """A study of any aim at real sites, up to the point at which they have enrolled."""

    def __init__(
        self,
        study: Study,
        folder: RunFolder,
        link: Link,
        desk: Desk,
        fingerprint: str = "",
        finished: tuple[str, Classifier] | None = None,
    ) -> None:
        """Names the study, or finds the name that it has.

        fingerprint: of the data or the model, if known. finished: a model to test, with its name.
        """
        super().__init__(study, folder / files.CHECKPOINT, link, desk)
        self.warnings: list[str] = []
        self._roster: Roster | None = None
        outcome = Question.of(study).outcome(study)
        signature = Signature(listed_covariates(study.covariate), study.classes, None, outcome)
        # Sites with slides need no encoder, so its weights are fetched only after enrolment.
        # An encoder that the user named may be gated, which is better found out at once.
        self._lacks_weights = study.model == DEFAULT_ENCODER or not is_published(study.model)
        self._is_finished = bool(finished)
        bare = study.model_copy(update={"weights": "none"}) if self._lacks_weights else study
        self._model_of, model = finished or ("", model_for(bare, signature))
        if all((self.checkpoints / name).exists() for name in (ENROLMENT, files.STATE)):
            self.header = self._header_as_begun(model)
        else:
            self.header = self._new_header(model, folder, fingerprint)
        self.study = study.with_aim(self.header.aim)
        self.attempts = Attempts(self.checkpoints / ATTEMPTS)
        self.adopt(model)
        about = study.aim or "training", study.title, str(folder.path)
        desk.open(self.header.run, *about, self.header.sites)

    def _header_for(self, name: str, study: Study, model: Classifier) -> RunHeader:
        header = RunHeader.of(name, study, model.blueprint, self._roster or self.lane.members)
        return header.model_copy(update={"model_of": self._model_of})

    def _header_as_begun(self, model: Classifier) -> RunHeader:
        name, self._roster = load_roster(self.checkpoints / ENROLMENT)
        begun = stored_header(RunFolder(self.checkpoints.parent))
        aim, budgeted = (begun.aim, begun.budgeted) if begun else (None, Scope())
        header = self._header_for(name, self.study.with_aim(aim), model)
        if header.budgeted != budgeted:
            raise OncofedError(
                f"{self.checkpoints.parent} holds a private study, whose budget was shared out "
                "when it began. So its --baselines, --subgroup and --unit cannot change: give "
                f"those that it began with. {ELSEWHERE}"
            )
        return header

    def _new_header(self, model: Classifier, folder: RunFolder, fingerprint: str) -> RunHeader:
        """Names the run. A proposal keeps its name, since sites approve and charge by name."""
        path = self.checkpoints / NAME
        stored = formats.RUN_NAME.read(path) if path.exists() else {"name": "", "proposal": ""}

        def proposal(study: Study) -> str:
            return f"{self._header_for('run', study, model).digest} {fingerprint}"

        for study in (self.study, self.study.with_aim(None)):  # as an earlier release proposed it
            if stored["proposal"] == proposal(study):
                return self._header_for(stored["name"], study, model)
        name, replaced = new_name(folder), stored["name"]
        if self.study.label_columns:
            unnamed = self._header_for("run-1", self.study, model).as_approved
            name = name_of_outcome(self.study, folder, f"{unnamed.digest} {fingerprint}")
            replaced = "" if replaced == name else replaced.rpartition("-")[0]
        (self.checkpoints / ATTEMPTS).unlink(missing_ok=True)
        shutil.rmtree(self.checkpoints / files.FOLDS, ignore_errors=True)
        formats.RUN_NAME.write(path, {"name": name, "proposal": proposal(self.study)})
        header = self._header_for(name, self.study, model)
        return header.model_copy(update={"supersedes": replaced})

    def introduce(self) -> None:
        """Shows the study to the officers of the sites that are connected, and waits for none."""
        if not self.study.secure_aggregation or set(self.lane.members) <= self.lane.keys.keys():
            self._tell_keys()
            list(self.remote.ask(queries.Propose(), self.lane.members, needed=0))

    def enrol(self) -> Roster:
        """Enrols the sites, and changes the model if they have slides, which only they know."""
        roster = self._members()
        bags, self.warnings = bags_at(roster)
        if self._is_finished:
            self.warnings += self._check_suits(roster)
        elif bags and self.study.pooling in WITH_A_FINDER:
            raise OncofedError(
                f"--pooling {self.study.pooling} looks for lesions in single images, with or "
                "without boxes, and these sites hold slides. Leave it out, with a new --out."
            )
        elif bags or self._lacks_weights or self.study.pooling == "masses":
            model = model_for(self.study, replace(self.model.signature, bags=bags))
            self.adopt(with_first_finder(model, self.study))
        for warning in self.warnings:
            log.warning(warning)
        self.settle(roster)
        formats.HEADER.write(
            self.checkpoints / HEADER, {"header": self.header.without_fit.model_dump()}
        )
        if not self._roster and self.study.aim != "inspection":
            self.protection.check_sample_size(roster, self.model.signature.target)
            announce("Testing has begun." if self._is_finished else "Training has begun.")
        return roster

    def _check_suits(self, roster: Roster) -> list[str]:
        """Refuses sites whose data a finished model cannot read, and returns any warning."""
        (bags, _), learnt = bags_at(roster), self.model.signature.bags
        if bool(bags) != bool(learnt):
            needs, holds = ("slides' features", "single images")[:: 1 if learnt else -1]
            raise OncofedError(
                f"The model reads {needs}, but {listed(roster)} joined with {holds}."
            )
        return (
            common_kind({"The model": learnt, listed(roster): bags})[1] if bags and learnt else []
        )

    def _members(self) -> Roster:
        """Returns the run's first sites, which are stored so that resuming needs no quorum."""
        members, name = self.lane.members, self.header.run
        if not (members or self._roster):
            raise OncofedError(
                "The federation has no sites. Invite some: `oncofed federation invite`."
            )
        announce(f"The study is called {self.header.as_approved.run}. {self.protection.summary}")
        if not self._roster:
            save_roster(self.checkpoints / ENROLMENT, name, roster := self._new_roster())
            return roster
        if late := [site for site in members if site not in self._roster]:
            log.warning(f"{', '.join(late)} joined after this run began, and take no part in it.")
        propose_again(
            self.remote, [s for s in self._roster if s in members], self.header, self.desk
        )
        return self._roster

    def _tell_keys(self) -> None:
        if self.study.secure_aggregation:
            check_enough_sites(len(self.lane.members))
            self.tell_sites(keys=public_keys(self.aggregator, self.lane.keys))

    def _new_roster(self) -> Roster:
        study, aggregator, protection = self.study, self.aggregator, self.protection
        self._tell_keys()
        terms = propose(aggregator, self.header, self.desk)
        if isinstance(aggregator, MaskedSums):
            aggregator.use_keys(terms)
        elif not study.epsilon:  # nothing is lost if this run, should it fail, begins anew
            (self.checkpoints / NAME).unlink()
        if study.folds and not study.epsilon:
            self._deal_folds()
        in_turn = protection.enrols_in_turn and not study.folds and study.aim in (None, "training")
        roster = enrol(aggregator, in_turn=in_turn, to_train=not self._is_finished)
        self.settle(roster := protection.with_terms(roster, terms))
        return protection.with_appearances(roster, aggregator)

    def _deal_folds(self) -> None:
        plan = fold_plan(self.study, self.header.sites)
        remainders = torch.from_numpy(plan.no_remainders(self.model.signature.outputs))
        for site in self.header.sites:
            remainders = from_all(self.aggregator, queries.Deal(remainders), [site])[0][
                "remainders"
            ]

    def account_of(self, roster: Roster) -> DataAccount:
        """Returns what is known of the data. roster: in which no image is counted twice."""
        tallies = {name: sum(m.tallies[name] for m in roster.values()) for name in TALLIES}
        signature, question = self.model.signature, self.header.question
        groups = members_of(signature.classes) or [(name,) for name in signature.target.label_names]
        groups = list(question.sides) if question.positive or question.negative else groups
        account = DataAccount(
            sources=[],
            class_names={name: label for label, names in enumerate(groups) for name in names},
            **task_of(signature.classes, signature.bags, signature.outcome),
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
        return self.protection.real_account(account, roster)


def stored_header(folder: RunFolder) -> RunHeader | None:
    """Returns the header under which the sites know a folder's study, if it has been stored."""
    path = folder / files.CHECKPOINT / HEADER
    return RunHeader(**formats.HEADER.read(path)["header"]) if path.exists() else None

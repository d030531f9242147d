"""One fit at real sites: the run's own model, or a fold's."""

import logging
from pathlib import Path
from typing import Any

from oncofed.deploy.desk import Desk
from oncofed.deploy.lockstep import Lane
from oncofed.deploy.masked_sums import Attempts, MaskedSums
from oncofed.deploy.messages import RunHeader
from oncofed.deploy.remote import Link, Remote
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.cover import left_out_in
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.layouts import RunContext
from oncofed.models.classifier import Classifier
from oncofed.models.names import weights_of
from oncofed.models.roles import roles_of
from oncofed.runs import folder as files
from oncofed.runs.federation import Trainers
from oncofed.study.schema import Study, method_of

ENROLMENT, ATTEMPTS = "enrolment.safetensors", "attempts.json"  # in a checkpoint folder


class RealFit(Trainers):
    """The way to the real sites of one fit, whose every query carries its header."""

    round_log_level = logging.INFO
    header: RunHeader
    attempts: Attempts

    def __init__(self, study: Study, checkpoints: Path, link: Link, desk: Desk) -> None:
        self.study, self.method, self.checkpoints = study, method_of(study), checkpoints
        self.lane, self.desk = Lane(link), desk

    def adopt(self, model: Classifier) -> None:
        study, self.model = self.study, model
        self.initial, self.roles = weights_of(model), roles_of(model, study.batchnorm)
        context = RunContext(self.method, self.roles, model.signature, study)
        remote = self.remote = Remote(self.lane, self.header, context, self.desk)
        self.aggregator = (
            MaskedSums(remote, context, study, self.attempts)
            if study.secure_aggregation
            else Aggregator(remote, context)
        )

    def tell_sites(self, **changes: Any) -> None:
        """Changes the header of every later query."""
        self.header = self.remote.header = self.header.model_copy(update=changes)

    def settle(self, roster: Roster) -> None:
        """Holds every later sum to what masks can hide among these sites."""
        self.tell_sites(left_out=left_out_in(roster))
        if isinstance(self.aggregator, MaskedSums) and not self.study.epsilon:
            self.aggregator.roster = roster

    def fold(self, name: str, number: int) -> "RealFit":
        """Returns the fit of one of this one's folds."""
        study = self.study.model_copy(update={"fold": number})
        fold = RealFit(study, self.checkpoints / files.FOLDS / name, self.lane.link, self.desk)
        fold.header = self.header.model_copy(update={"fit": name, "left_out": ()})
        fold.attempts = self.attempts
        fold.adopt(self.model)
        return fold

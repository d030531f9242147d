"""A federation, as a run sees it: all that differs between simulated and real sites."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Literal

from oncofed.algorithms.contract import Method
from oncofed.algorithms.lesion_finder import FITS
from oncofed.algorithms.registry import SHIPPED
from oncofed.base.errors import OncofedError
from oncofed.base.tensors import Tensors
from oncofed.data.account import DataAccount
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.checkpoint import State, load_state, save_state
from oncofed.federation.coordinator.private_rounds import PrivateCoordinator
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.coordinator.rounds import Coordinator
from oncofed.models.classifier import Classifier
from oncofed.models.roles import Roles
from oncofed.runs import folder as files
from oncofed.runs.definition import ELSEWHERE, check_not_shortened
from oncofed.runs.folder import RunFolder
from oncofed.runs.guarantee import budget_of
from oncofed.runs.results.model import RunResults
from oncofed.runs.scoring.testing import Tests
from oncofed.runs.watching import tell_of_rounds
from oncofed.study.schema import Study

log = logging.getLogger(__name__)


class Federation(ABC):
    """The sites of one run, and the way to reach them."""

    kind: ClassVar[Literal["train", "federation"]]  # the command, as a run's folder records it
    round_log_level: ClassVar[int]  # at which each round's scores are told

    study: Study
    model: Classifier  # for its architecture and scaling; its weights may be any site's
    initial: Tensors  # the weights to start from
    method: Method
    roles: Roles
    aggregator: Aggregator
    checkpoints: Path

    @abstractmethod
    def enrol(self) -> Roster:
        """The run's sites, with their appearances."""

    @abstractmethod
    def test(self, roster: Roster, state: State) -> Tests:
        """Scores the models, in the way that suits what these sites disclose."""

    @abstractmethod
    def account(self, roster: Roster) -> tuple[DataAccount, list[str]]:
        """What is known of the data, and the warnings that it gave."""

    def own_results(self, state: State) -> dict[str, Any]:
        """Computes the fields of `RunResults` that only this kind of federation has."""
        return {}

    def write_own_files(self, results: RunResults, state: State, folder: RunFolder) -> RunResults:
        """Writes the files that only this kind has, and returns the results with its analyses."""
        return results

    def working(self, what: str, images: int) -> AbstractContextManager[object]:
        """Shows the progress of work on so many images, where that can be seen."""
        return nullcontext()


def train_model(
    federation: Federation,
    roster: Roster,
    is_hopeless: Callable[[State], bool] = lambda _: False,
    about: str = "",
) -> State:
    """Runs the rounds that the checkpoint lacks, and saves each.

    is_hopeless: stops it early. about: names the model in warnings, if it is not the run's own.
    """
    study, checkpoint = federation.study, federation.checkpoints / files.STATE
    given = federation.aggregator, roster, federation.method, federation.roles, study
    coordinator = (
        PrivateCoordinator(*given, budget=budget_of(study), training=study)
        if study.epsilon
        else Coordinator(*given, adjusted_loss=study.loss == "adjusted")
    )

    def commit(state: State, warned: int) -> State:
        save_state(checkpoint, state, federation.roles.frozen)
        for warning in state.warnings[warned:]:
            log.warning(f"{about}: {warning}" if about else warning)
        if state.history and not coordinator.is_unfinished(state):
            log.log(federation.round_log_level, str(state.history[-1]))
            tell_of_rounds(federation.checkpoints, state.history)
        return state

    if checkpoint.exists():
        state = load_state(checkpoint)
        check_not_shortened(federation.checkpoints.parent, state.last.round, study)
        if not coordinator.is_done(state):
            if study.method in SHIPPED and not coordinator.can_go_on_from(state):
                raise OncofedError(
                    f"{federation.checkpoints.parent} cannot go on, since the oncofed that began "
                    f"it froze other layers of {study.model} than were asked for. {ELSEWHERE}"
                )
            log.log(federation.round_log_level, f"Going on after round {state.last.round}.")
    else:
        passes = 2 if federation.roles.averaged else 1
        passes += 2 if study.epsilon else study.secure_aggregation  # over the stored features
        passes += FITS * (study.pooling == "lesions")
        trainers = coordinator.trainers.values()
        images = sum(passes * m.images + int(m.counts_in("validation").sum()) for m in trainers)
        with federation.working("fitting the head", images):
            state = commit(coordinator.start(federation.initial), warned=0)
    to_come = map(coordinator.participants, range(state.last.round + 1, study.rounds + 1))
    images = study.local_epochs * sum(roster[site].images for sites in to_come for site in sites)
    with federation.working("training", images):
        while not (coordinator.is_done(state) or is_hopeless(state)):
            state = commit(coordinator.round(state), warned=len(state.warnings))
    if coordinator.is_unfinished(state):
        state = commit(coordinator.finish(state), warned=len(state.warnings))
    return state

"""Trains a federation's model, or goes on from its checkpoint."""

from collections.abc import Callable

from oncofed.algorithms.registry import SHIPPED
from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.federation.coordinator.checkpoint import State, load_state, save_state
from oncofed.federation.coordinator.roster import Roster
from oncofed.modalities import modality_of
from oncofed.runs import folder as files
from oncofed.runs.definition import ELSEWHERE, check_not_shortened
from oncofed.runs.federation import Federation, Fit, Trainers
from oncofed.runs.watching import notify_watcher


def fit(federation: Federation) -> Fit:
    """Enrols the sites, and trains."""
    roster = federation.enrol()
    state = federation.with_folds(lambda: train_model(federation, roster))
    return Fit(roster, state, state.kept(federation.study.keep))


def train_model(
    federation: Trainers,
    roster: Roster,
    is_hopeless: Callable[[State], bool] = lambda _: False,
    warn: Callable[[str], None] = log.warning,
) -> State:
    """Runs the rounds that the checkpoint lacks, and saves each.

    is_hopeless: stops it early. warn: is given each new warning, which the state keeps too.
    """
    study, checkpoint = federation.study, federation.checkpoints / files.STATE
    coordinator = federation.protection.coordinator(federation.aggregator, roster)

    def commit(state: State, warned: int) -> State:
        save_state(checkpoint, state, federation.roles.frozen)
        for warning in state.warnings[warned:]:
            warn(warning)
        if state.history and not coordinator.is_unfinished(state):
            log.log(federation.round_log_level, str(state.history[-1]))
            notify_watcher(federation.checkpoints, state.history)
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
        passes = federation.protection.passes_for_the_head + bool(federation.roles.averaged)
        passes += modality_of(federation.model).passes_to_set_up + coordinator.checks_agreement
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

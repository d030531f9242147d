"""Trains a federation's model, or goes on from its checkpoint."""

from collections.abc import Callable

from oncofed.algorithms.heads.lesion_finder import FITS
from oncofed.algorithms.registry import SHIPPED
from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.tensors import Tensors
from oncofed.federation.coordinator.checkpoint import State, load_state, save_state
from oncofed.federation.coordinator.roster import Roster
from oncofed.models.hub.names import is_published
from oncofed.models.input_check import InputCheck
from oncofed.runs import folder as files
from oncofed.runs.definition import ELSEWHERE, check_not_shortened
from oncofed.runs.federation import Federation, Fit, Trainers
from oncofed.runs.watching import notify_watcher

_INPUT_CHECK = "input-check.json"


def fit(federation: Federation) -> Fit:
    """Enrols the sites, and trains."""
    roster = federation.enrol()
    state = federation.with_folds(lambda: train_model(federation, roster))
    kept = state.kept(federation.study.keep)
    return Fit(roster, state, kept, input_check_of(federation, roster, state))


def input_check_of(federation: Trainers, roster: Roster, state: State) -> InputCheck | None:
    """Returns what lets the kept model withhold a call. Sites are asked once for each encoder."""
    study, model, roles = federation.study, federation.model, federation.roles
    # A fold's model is never used, and a site's own BatchNorm layers would shift its features.
    if not study.rules.checks_inputs or model.signature.bags or study.fold or roles.has_site_models:
        return None
    path = federation.checkpoints / _INPUT_CHECK
    of_round = 0 if roles.has_frozen_encoder else state.kept(study.keep).round
    if path.exists() and (stored := formats.INPUT_CHECK.read(path))["round"] == of_round:
        return InputCheck(**stored["check"])
    coordinator = federation.protection.coordinator(federation.aggregator, roster)
    if check := coordinator.input_check(state, model):
        formats.INPUT_CHECK.write(path, {"round": of_round, "check": check.model_dump()})
    return check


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
    published = _weights_not_to_store(federation)

    def commit(state: State, warned: int) -> State:
        save_state(checkpoint, state, federation.roles.frozen, published)
        for warning in state.warnings[warned:]:
            warn(warning)
        if state.history and not coordinator.is_unfinished(state):
            log.log(federation.round_log_level, str(state.history[-1]))
            notify_watcher(federation.checkpoints, state.history)
        return state

    if checkpoint.exists():
        state = load_state(checkpoint, federation.initial)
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
        passes += FITS * study.learns_from_boxes + coordinator.checks_agreement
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


def _weights_not_to_store(federation: Trainers) -> Tensors:
    """Returns what the checkpoint of a fold or a baseline can take from the publisher's file.

    That is the encoder's matrices, which are nearly all of its size. Its position embeddings are
    resampled, and so could differ in rounding on the machine that resumes.
    """
    study, initial = federation.study, federation.initial
    is_the_runs_own = not study.fold and federation.checkpoints.name == files.CHECKPOINT
    if is_the_runs_own or not (is_published(study.model) and study.weights == "imagenet"):
        return Tensors()
    return initial.only(n for n in initial if n.startswith("backbone.") and initial[n].ndim == 2)

"""The one round loop. It sees sites only through an aggregator, and never an image."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from oncofed.algorithms.contract import Server, Single, Total
from oncofed.algorithms.heads.contract import HeadFit
from oncofed.base.errors import DivergedError, OncofedError, RunFailedError
from oncofed.base.quantised import SteppedWeights, quantised, with_feedback
from oncofed.base.seeds import derive, stream
from oncofed.base.tensors import Tensors
from oncofed.base.wording import some_of
from oncofed.federation import queries
from oncofed.federation.coordinator import shortfalls
from oncofed.federation.coordinator.aggregation import Aggregator, ReplyTotal, add_replies
from oncofed.federation.coordinator.agreement import Verdicts, joined, verdicts_on
from oncofed.federation.coordinator.checkpoint import Snapshot, State
from oncofed.federation.coordinator.first_head import (
    chosen_head,
    fit_finder,
    head_totals,
    standardisation,
    standardisation_of_tiles,
    total_of_all,
    with_statistics,
)
from oncofed.federation.coordinator.history import RoundRecord
from oncofed.federation.coordinator.input_check import from_sites
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.failures import DIVERGED, in_round, round_failed
from oncofed.metrics.agreement import alarms_of
from oncofed.metrics.balance import Balance
from oncofed.metrics.histogram import first_within_noise_of_best
from oncofed.models.classifier import Classifier
from oncofed.models.input_check import InputCheck
from oncofed.targets.contract import Validation
from oncofed.training.hardware import seeded


class Coordinator:
    """Runs the rounds of a study without noise: trains, validates, and keeps the best model."""

    def __init__(
        self,
        aggregator: Aggregator,
        roster: Roster,
        *,
        adjusted_loss: bool,
        checks_agreement: bool = False,
    ) -> None:
        context, settings = aggregator.context, aggregator.context.settings
        self._aggregator, self._method, self._roles = aggregator, context.method, context.roles
        self._target = context.signature.target
        self._settings, self._adjusted_loss = settings, adjusted_loss
        # A site that is removed later stays here, and so keeps its share of a method's memory.
        self.trainers = {site: member for site, member in roster.items() if member.trains}
        self._class_totals = np.sum([m.counts_in("train") for m in self.trainers.values()], axis=0)
        disclosed = np.array([member.disclosed_training for member in self.trainers.values()])
        self.balance = Balance.of(disclosed)
        mixed_sites = np.count_nonzero(np.count_nonzero(disclosed, axis=1) > 1)
        if settings.secure_aggregation and not settings.epsilon and mixed_sites == 1:
            # A site with one class would weigh nothing, and each total would be one site's own.
            self.balance = replace(self.balance, within_sites=False)
        self._is_confounded = not settings.epsilon and shortfalls.is_validation_confounded(
            self.trainers
        )
        self.checks_agreement = checks_agreement and len(self.trainers) > 1
        self._verdicts = Verdicts()
        self._started, self._warnings = 0.0, list[str]()  # of the round under way

    def start(self, weights: Tensors) -> State:
        """Runs round 0, which solves the head in closed form unless it is to start at random."""
        shortfalls.check_classes_are_disclosed(self.trainers, self._settings)
        self._begin_round(at_sites={})
        weights = self._with_inputs(weights)
        first, is_solved = Snapshot(0, weights), self._settings.head == "closed-form"
        with self._seeded(0):
            memory = self._method.start(weights.only(self._roles.shared)).memory
        state = State(first, first, memory, history=[], warnings=[])
        self._warnings += shortfalls.withholding_warnings(
            self.trainers, self._target, self._settings
        )
        if self._is_confounded:
            self._warnings.append(shortfalls.CONFOUNDED)
        if self._settings.rounds and 1 < len(self.participants(1)) < self._method.sites_needed:
            self._warnings.append(
                f"This --method needs {self._method.sites_needed} sites in a round to do what it "
                "is for, and here a round has fewer. Add sites, or choose another method."
            )
        if not is_solved:
            return replace(state, warnings=self._warnings + alarms_of(self._verdicts))
        weights, validation, ridge_penalty = self._with_head(weights)
        self._warnings += alarms_of(self._verdicts)
        if len(self.trainers) > 1 and self._do_sites_hold_one_class_each():
            self._warnings.append(
                "Sites hold almost only one class each, so the model cannot be kept from "
                f"telling {self._target.outcome_in_words} by a site's look."
            )
        record = partial(
            RoundRecord, sites=list(self.trainers), train_loss=None, head_strength=ridge_penalty
        )
        if self._verdicts:
            record = partial(record, agreement=self._verdicts)
        if not validation:
            record = partial(record, absent=list(self.trainers))
        return self._end_round(state, Snapshot(0, weights), validation, record)

    def inspect(self, weights: Tensors) -> Verdicts:
        """Runs only as much of round 0 as shows whether the sites agree."""
        if self.checks_agreement:
            self._solve(self._with_inputs(weights))
        return self._verdicts

    def input_check(self, state: State, model: Classifier) -> InputCheck | None:
        """Returns what tells the kept model's training images from others, if all sites answer."""
        if len(state.history) > 1 and state.history[-1].absent:  # a total would wait for them
            return None
        weights = state.kept(self._settings.keep).weights
        return from_sites(self._aggregator, self.trainers, weights, model.n_features)

    def _do_sites_hold_one_class_each(self) -> bool:
        return not self.balance.within_sites

    def can_go_on_from(self, state: State) -> bool:
        """Says whether the method's stored memory is of the weights that are trained now."""
        with self._seeded(0):
            fresh = self._method.start(state.last.weights.only(self._roles.shared)).memory
        return fresh.keys() == state.memory.keys()

    def is_done(self, state: State) -> bool:
        has_stalled = 0 < self._settings.patience <= state.last.round - state.best.round
        return has_stalled or state.last.round >= self._settings.rounds

    def round(self, state: State) -> State:
        """Trains and validates the next round."""
        last, number = state.last, state.last.round + 1
        self._begin_round(dict.fromkeys(self.trainers, last.weights) if state.history else {})
        with self._seeded(number):
            server, sites, loss = self._train(state, number)
        weights = last.weights | server.weights
        if not (weights.without(self._roles.frozen).is_finite() and server.memory.is_finite()):
            raise DivergedError(f"Round {number} gave weights that are not finite. {DIVERGED}")
        if self._settings.compress:
            before = last.weights.only(self._roles.shared_of_the_encoder)
            code, residual = with_feedback(weights.only(before) - before, state.residual)
            weights, state = (
                SteppedWeights(weights, before, code),
                replace(state, residual=residual),
            )

        model = Snapshot(number, weights, {**last.accepted, **dict.fromkeys(sites, number)})
        validation, absent = self._validate(model, number, self._present)
        state = replace(state, memory=server.memory)
        if validation and self._settings.keep == "best":
            state = self._with_comparable_best(state, number, absent)
        record = partial(RoundRecord, sites=sites, train_loss=loss, absent=absent)
        return self._end_round(state, model, validation, record)

    def is_unfinished(self, state: State) -> bool:
        """Says whether the last round is done, but for what must wait until it is stored."""
        return False

    def finish(self, state: State) -> State:
        return state

    def participants(self, round: int) -> list[str]:
        """Returns the sites that train in a round."""
        sites, settings = self._present, self._settings
        if not sites:
            raise OncofedError("Every site of this run has been removed. Train into a new --out.")
        count = max(1, int(settings.participation * len(sites) + 0.5))
        drawn = stream(settings.seed, round, "participation").choice(len(sites), count, False)
        return [sites[index] for index in sorted(drawn)]

    @property
    def _present(self) -> list[str]:
        members = set(self._aggregator.transport.members)
        return [site for site in self.trainers if site in members]

    def _seeded(self, round: int) -> AbstractContextManager[None]:
        """Seeds the method's steps, which may draw random numbers."""
        return seeded(derive(self._settings.seed, round, "server"), torch.device("cpu"))

    def _with_inputs(self, weights: Tensors) -> Tensors:
        """Adds the standardisation of any covariates and tiles, and any lesion finder."""
        signature = self._aggregator.context.signature
        if signature.covariates:
            weights |= standardisation(self._aggregator, self.trainers, signature.covariates)
        if signature.bags:
            total = total_of_all(self._aggregator, self.trainers, queries.SumTiles())
            weights |= standardisation_of_tiles(total)
            self._check_agreement(lambda: queries.CompareTiles(total))
        if self._settings.learns_from_boxes:
            weights, self._warnings = fit_finder(self._aggregator, self.trainers, weights)
        return weights

    def _with_head(self, weights: Tensors) -> tuple[Tensors, Validation | None, float | None]:
        """Returns the weights with the closed-form head, their validation, and the penalty."""
        weights, fit = self._solve(weights)
        args = self._aggregator, self.trainers, weights, fit, self.balance
        return chosen_head(*args, validates=not self._is_confounded)

    def _solve(self, weights: Tensors) -> tuple[Tensors, HeadFit]:
        """Fits the head to the sites' sums, and has the sites check themselves against those."""
        weights = with_statistics(self._aggregator, self.trainers, weights)
        head = head_totals(self._aggregator, self.trainers, weights, self.balance)
        total = self.balance, head.counts, head.totals["sums"]
        self._check_agreement(lambda: queries.CompareLabels(weights, *total))
        return weights, head.fit

    def _check_agreement(self, query: Callable[[], queries.Query]) -> None:
        if self.checks_agreement:
            verdicts = verdicts_on(self._aggregator, self.trainers, query())
            self._verdicts = joined(self._verdicts, verdicts)

    def _train(self, state: State, round: int) -> tuple[Server, list[str], float | None]:
        """Returns the tensors that a round changes, the sites that trained them, and the loss."""
        last = state.last
        server = Server(last.weights.only(self._roles.shared), state.memory)
        still_needed = state.best.accepted if self._roles.kept_at_sites else {}
        broadcast = self._method.broadcast(server)
        broadcast = quantised(broadcast) if self._settings.compress else broadcast
        updates = self._updates(
            queries.Train(last.weights, round, broadcast, last.accepted, still_needed)
        )
        server = self._method.step(server, updates.uploads)
        if not isinstance(server, Server):
            raise RunFailedError(
                f"{type(self._method).__name__}.step returned a {type(server).__name__}. "
                "Make it return Server(weights, memory)."
            )
        weights = Tensors(server.weights) | self._method.average(updates.statistics)
        return Server(weights, server.memory), updates.sites, updates.loss

    def _updates(self, query: queries.Train) -> "_Updates":
        sites, singles = self.participants(query.round), {}
        if self._method.needs_single_updates:
            replies = list(self._aggregator.singles(query, sites))
            summed = add_replies(replies)
            singles = {site: reply for site, reply in replies if isinstance(reply, Tensors)}
        else:
            summed = self._aggregator.total(query, sites)
        self._go_on_without(summed, query.round)
        images = sum(self.trainers[site].images for site in summed.sites)

        def total_of(part: str) -> Total:
            return Total(
                summed.sums.part(part),
                sites=len(summed.sites),
                images=images,
                enrolled_images=sum(member.images for member in self.trainers.values()),
                singles=tuple(
                    Single(r.part(part), self.trainers[s].images) for s, r in singles.items()
                ),
            )

        loss = summed.sums.number("loss") / images
        return _Updates(summed.sites, total_of("upload"), total_of("averaged"), loss)

    def _validate(
        self, model: Snapshot, round: int, sites: list[str]
    ) -> tuple[Validation | None, list[str]]:
        """Validates a model, and returns any scores and the sites that are not in them."""
        if self._is_confounded:
            return self._target.no_validation(), []
        query = queries.Validate(model.weights, model.accepted, self.balance.within_sites)
        is_masked = self._settings.secure_aggregation
        summed = self._aggregator.total(query, list(self.trainers) if is_masked else sites)
        if is_masked and summed.failures and self._settings.on_bad_update == "skip":
            self._warnings.append(
                f"{some_of(in_round(round, summed.failures), 3, ' ')} So the round was not "
                "validated: set against another round's, a total without one site would show it."
            )
            return None, list(self.trainers)
        self._go_on_without(summed, round)
        absent = [site for site in self.trainers if site not in summed.sites]
        return query.validations(summed.sums, self._target)[0], absent

    def _go_on_without(self, summed: ReplyTotal, round: int) -> None:
        """Notes the sites that failed, or ends the run if the round cannot do without them."""
        if not summed.failures:
            return
        if self._settings.on_bad_update == "stop":
            raise round_failed(round, summed.failures)
        if len(summed.sites) < self._settings.quorum_of(len(summed.sites) + len(summed.failures)):
            raise round_failed(round, summed.failures, "Too few sites are left for the quorum.")
        for failure in in_round(round, summed.failures):
            self._warnings.append(f"{failure} Training went on without it.")

    def _with_comparable_best(self, state: State, round: int, absent: list[str]) -> State:
        """Validates the best round again if need be: scores compare only on the same images."""
        best = state.best
        was_absent = next((r.absent for r in state.history if r.round == best.round), [])
        if absent == was_absent or best.selection_score is None:
            return state
        present = [site for site in self.trainers if site not in absent]
        again, _ = self._validate(best, round, present)
        assert again
        history = [
            record.model_copy(update={"absent": absent}) if record.round == best.round else record
            for record in state.history
        ]
        return replace(
            state, best=replace(best, selection_score=again.selection_score), history=history
        )

    @property
    def _needs_a_clear_gain(self) -> bool:
        """Whether rounds train only a head that is solved already, and so gain mostly by luck."""
        settings = self._settings
        is_solved = settings.head == "closed-form" and self._roles.has_frozen_encoder
        return settings.rules.needs_clear_gain and is_solved

    def _reworded(self, warnings: list[str]) -> list[str]:
        """Says why validation fell short, where that is not for want of patients."""
        if self._is_confounded:  # which has its own warning
            return []
        if any(member.withheld_in("validation").any() for member in self.trainers.values()):
            return [f"After what sites withheld, {w[0].lower()}{w[1:]}" for w in warnings]
        return warnings

    def _begin_round(self, at_sites: Mapping[str, Tensors]) -> None:
        """Starts the clock and the count of bytes. at_sites: the weights that each has already."""
        self._started, self._warnings = time.perf_counter(), []
        self._aggregator.traffic.restart(at_sites)

    def _end_round(
        self,
        state: State,
        model: Snapshot,
        validation: Validation | None,
        record: Callable[..., RoundRecord],
    ) -> State:
        """Calibrates the model, and makes it the state's last round, and its best if it is.

        A round that was not validated keeps the calibration of the one before.
        """
        is_prior_free, is_validated = self._adjusted_loss or model.round == 0, bool(validation)
        validation = validation or self._target.no_validation()
        decision, warning = validation.decision(
            self._settings, self._class_totals, is_prior_free=is_prior_free
        )
        if not is_validated:
            decision, warning = state.last.decision if state.history else decision, None
        scores = validation.scores(decision)
        score, to_beat = scores.selection_score, state.best.selection_score
        last = replace(model, decision=decision, selection_score=score)
        warnings = [warning] if warning else []
        is_best = to_beat is None or (is_validated if score is None else score > to_beat)
        if is_best and to_beat and score and self._needs_a_clear_gain:
            is_best = first_within_noise_of_best([to_beat, score], validation.sizes) == 1
        if score is None and self._settings.keep == "best" and model.round and is_validated:
            warnings.append("Validation lacks a class, so the last round is kept, not the best.")
        self._warnings += self._reworded(warnings)
        recorded = record(
            round=model.round,
            validation=scores,
            seconds=time.perf_counter() - self._started,
            bytes_sent=self._aggregator.traffic.bytes,
        )
        return replace(
            state,
            last=last,
            best=last if is_best else state.best,
            history=[*state.history, recorded],
            warnings=list(dict.fromkeys(state.warnings + self._warnings)),
        )


@dataclass(frozen=True)
class _Updates:
    """What a round of training brought."""

    sites: list[str]
    uploads: Total
    statistics: Total  # of BatchNorm
    loss: float

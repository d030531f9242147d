"""The one round loop. It sees sites only through a transport, and never an image."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oncofed.algorithms import ridge
from oncofed.algorithms.contract import Server, Total
from oncofed.algorithms.fedavg import FedAvg
from oncofed.errors import DivergedError, OncofedError, RunFailedError, some_of
from oncofed.federation import tasks
from oncofed.federation.checkpoint import Snapshot, State, load_state, save_state
from oncofed.federation.first_head import fit_head
from oncofed.federation.replies import Layout, fault_in, layout_of
from oncofed.federation.settings import FederationSettings
from oncofed.federation.transport import Transport
from oncofed.federation.validation import Validation, add_up
from oncofed.federation.withholding import disclosed, withheld_in_words
from oncofed.metrics.decision import decide
from oncofed.seeds import stream
from oncofed.tensors import Tensors
from oncofed.training.roles import Roles

DIVERGED = "The last good checkpoint is kept. A lower --lr, with a new --out, usually cures it."
log = logging.getLogger(__name__)


class Coordinator:
    def __init__(
        self,
        transport: Transport,
        method: FedAvg,
        roles: Roles,
        settings: FederationSettings,
        checkpoint: Path,
        *,
        adjusted_loss: bool,
    ) -> None:
        self._transport, self._method, self._roles = transport, method, roles
        self._settings, self._checkpoint, self._adjusted_loss = settings, checkpoint, adjusted_loss
        self._layouts: dict[type, Layout] = {}
        self._warnings, self._bytes_sent = list[str](), 0  # of the round under way
        described = dict(self._ask(tasks.Describe(), 0))
        self._counts = {site: reply["counts"].numpy() for site, reply in described.items()}
        self._minimums = {site: int(reply["minimum"]) for site, reply in described.items()}
        counts = np.array([held[0] for held in self._counts.values()])
        self.images = dict(zip(described, counts.sum(axis=1).tolist(), strict=True))
        others, cancers = counts.sum(axis=0).clip(1)
        self._prior_odds = float(cancers / others)
        usable = disclosed(counts, np.array([*self._minimums.values()])[:, None])
        self._has_lost_a_class = (usable.any(axis=0) != counts.any(axis=0)).any()
        weights, self._is_balanced_within_sites = ridge.balance(usable)
        self._balance = dict(zip(described, weights, strict=True))

    def start(self, weights: Tensors) -> State:
        """Round 0."""
        started, self._bytes_sent = time.perf_counter(), 0
        first, is_solved = Snapshot(0, weights), self._settings.head == "closed-form"
        memory = self._method.start(weights.only(self._roles.shared)).memory
        state = State(first, first, memory, history=[], warnings=[])
        for site, (train, validation) in self._counts.items():
            counts = {"train": train} if is_solved else {}
            state.warnings.extend(
                withheld_in_words(site, counts | {"validation": validation}, self._minimums[site])
            )
        if is_solved and self._has_lost_a_class:
            problem = "Every site withheld the head statistics of a class"
            if not self._settings.rounds:
                raise OncofedError(f"{problem}, so --rounds 0 would learn nothing. Raise --rounds.")
            state.warnings.append(f"{problem}, so training starts from a random head.")
        elif is_solved:
            weights, validation, strength = fit_head(
                lambda task: self._ask(task, 0, list(self.images)),
                weights,
                self._roles,
                self._balance,
                sum(self.images.values()),
                self._settings.head_strength,
            )
            if not self._is_balanced_within_sites and len(self.images) > 1:
                state.warnings.append(
                    "Sites hold almost only one class each, so the model cannot be kept from "
                    "telling cancer by a site's look."
                )
            record = {"sites": list(self.images), "train_loss": None, "head_strength": strength}
            state = self._judged(state, Snapshot(0, weights), validation, record, started)
        self._commit(state, before=[])
        return state

    def _commit(self, state: State, before: list[str]) -> None:
        save_state(self._checkpoint, state)
        for warning in state.warnings[len(before) :]:
            log.warning(warning)

    def resume(self) -> State | None:
        return load_state(self._checkpoint) if self._checkpoint.exists() else None

    def run(
        self,
        state: State,
        after_round: Callable[[State], None] | None = None,
        is_hopeless: Callable[[State], bool] = lambda _: False,
    ) -> State:
        while state.last.round < self._settings.rounds:
            if self._has_stalled(state) or is_hopeless(state):
                break
            before, state = state.warnings, self.round(state)
            self._commit(state, before)
            if after_round:
                after_round(state)
        return state

    def _has_stalled(self, state: State) -> bool:
        return 0 < self._settings.patience <= state.last.round - state.best.round

    def participants(self, round: int) -> list[str]:
        sites, settings = self._transport.sites, self._settings
        count = max(1, int(settings.participation * len(sites) + 0.5))
        drawn = stream(settings.seed, round, "participation").choice(len(sites), count, False)
        return [sites[index] for index in sorted(drawn)]

    def round(self, state: State) -> State:
        if not self._transport.sites:
            raise OncofedError("Every site of this run has been removed. Train into a new --out.")
        started, number, last = time.perf_counter(), state.last.round + 1, state.last
        server = Server(last.weights.only(self._roles.shared), state.memory)
        broadcast = self._method.broadcast(server)
        still_needed = state.best.accepted if self._roles.local else {}
        task = tasks.Train(number, last.weights, broadcast, last.accepted, still_needed)
        self._warnings, self._bytes_sent = [], 0
        sums, reporters = Tensors(), list[str]()
        for site, reply in self._ask(task, number, self.participants(number)):
            sums = sums + reply if reporters else reply
            reporters.append(site)

        images = sum(self.images[site] for site in reporters)
        total = Total(sums.part("upload"), images, sum(self.images.values()))
        server = self._method.step(server, total)
        weights = last.weights | server.weights | sums.part("averaged") / images
        if not (weights.is_finite() and server.memory.is_finite()):
            raise DivergedError(f"Round {number} gave weights that are not finite. {DIVERGED}")

        accepted = {**last.accepted, **dict.fromkeys(reporters, number)}
        validation, absent = self._validated(Snapshot(number, weights, accepted), number)
        best, was_absent = state.best, self._absent_from(state, state.best.round)
        if absent != was_absent and best.merit is not None and self._settings.keep == "best":
            # Merits compare only on the same images.
            present = [site for site in self.images if site not in absent]
            best = replace(best, merit=self._validated(best, number, present)[0].merit)
            history = [
                r | {"absent": absent} if r["round"] == best.round else r for r in state.history
            ]
            state = replace(state, best=best, history=history)
        record = {"sites": reporters, "train_loss": sums.number("loss") / images, "absent": absent}
        state = replace(state, memory=server.memory, warnings=state.warnings + self._warnings)
        return self._judged(state, Snapshot(number, weights, accepted), validation, record, started)

    def _validated(
        self, model: Snapshot, round: int, sites: Sequence[str] | None = None
    ) -> tuple[Validation, list[str]]:
        """With the sites that it lacks."""
        replies = dict(self._ask(tasks.Validate(model.weights, model.accepted), round, sites))
        absent = [site for site in self.images if site not in replies]
        return add_up(replies.items(), self._balance)[0], absent

    @staticmethod
    def _absent_from(state: State, round: int) -> list[str]:
        return next((r.get("absent", []) for r in state.history if r["round"] == round), [])

    def _ask(
        self, task: tasks.Task, round: int, sites: Sequence[str] | None = None
    ) -> Iterator[tuple[str, Tensors]]:
        """The sound replies, of all sites unless some are named."""
        sites, faults, is_divergence = sites or self._transport.sites, [], True
        if type(task) not in self._layouts:
            self._layouts[type(task)] = layout_of(task, self._method, self._roles)
        may_skip = self._settings.on_bad_update == "skip" and not isinstance(task, tasks.OF_ROUND_0)
        for site, reply in self._transport.ask(task, sites):
            parts = (*vars(task).values(), reply)
            self._bytes_sent += sum(part.nbytes for part in parts if isinstance(part, Tensors))
            if fault := fault_in(reply, self._layouts[type(task)]):
                faults.append(f'In round {round} site "{site}" {fault}.')
                is_divergence &= isinstance(reply, Tensors)
                if not may_skip:
                    break
            elif isinstance(reply, Tensors):
                yield site, reply
        if faults and (
            not may_skip or len(sites) - len(faults) < self._settings.quorum_of(len(sites))
        ):
            problem = some_of(faults, 3, " ") + " Too few sites are left for the quorum." * may_skip
            if is_divergence:
                raise DivergedError(f"{problem} {DIVERGED}")
            raise RunFailedError(f"{problem} The last good checkpoint is kept.")
        for warning in (f"{fault} The round went on without it." for fault in faults):
            self._warnings.append(warning)

    def _judged(
        self,
        state: State,
        model: Snapshot,
        validation: Validation,
        record: dict[str, Any],
        started: float,
    ) -> State:
        """The state with this model as its last, and as its best if it is."""
        is_prior_free = self._adjusted_loss or model.round == 0
        decision, warning = decide(
            validation.counts,
            self._settings,
            even=0.0 if is_prior_free else float(np.log(self._prior_odds)),
            prior_odds=self._prior_odds,
        )
        scores = validation.scores(decision)
        merit, to_beat = scores["merit"], state.best.merit
        last = replace(model, decision=decision, merit=merit)
        warnings = [warning] if warning else []
        if merit is None and self._settings.keep == "best" and model.round:
            warnings.append("Validation lacks a class, so the last round is kept, not the best.")
        seconds = time.perf_counter() - started
        record = {"round": model.round, **record, "validation": scores, "seconds": seconds}
        record["bytes_sent"] = self._bytes_sent
        return replace(
            state,
            last=last,
            best=last if merit is None or to_beat is None or merit > to_beat else state.best,
            history=[*state.history, record],
            warnings=list(dict.fromkeys(state.warnings + warnings)),
        )

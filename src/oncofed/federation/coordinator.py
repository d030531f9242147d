"""The one round loop. It sees sites only through a transport, and never an image."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oncofed.algorithms import ridge
from oncofed.algorithms.contract import Server, Total
from oncofed.algorithms.fedavg import FedAvg
from oncofed.errors import DivergedError
from oncofed.federation import tasks
from oncofed.federation.checkpoint import Snapshot, State, load_state, save_state
from oncofed.federation.first_head import fit_head
from oncofed.federation.settings import FederationSettings
from oncofed.federation.transport import Transport
from oncofed.federation.validation import DIVERGED, Validation, add_up
from oncofed.metrics.decision import decide
from oncofed.seeds import stream
from oncofed.tensors import Tensors
from oncofed.training.roles import Roles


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
        described = dict(transport.ask(tasks.Describe(), transport.sites))
        counts = np.array([reply["train"].tolist() for reply in described.values()])
        self.images = dict(zip(described, counts.sum(axis=1).tolist(), strict=True))
        weights, self._is_balanced_within_sites = ridge.balance(counts)
        self._balance = dict(zip(described, weights, strict=True))
        others, cancers = counts.sum(axis=0).clip(1)
        self._prior_odds = float(cancers / others)

    def start(self, weights: Tensors) -> State:
        """Round 0."""
        started = time.perf_counter()
        first = Snapshot(0, weights)
        memory = self._method.start(weights.only(self._roles.shared)).memory
        state = State(first, first, memory, history=[], warnings=[])
        if self._settings.head == "closed-form":
            weights, validation, strength = fit_head(
                self._transport,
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
        save_state(self._checkpoint, state)
        return state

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
            state = self.round(state)
            save_state(self._checkpoint, state)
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
        started, number, last = time.perf_counter(), state.last.round + 1, state.last
        server = Server(last.weights.only(self._roles.shared), state.memory)
        broadcast = self._method.broadcast(server)
        still_needed = state.best.accepted if self._roles.local else {}
        task = tasks.Train(number, last.weights, broadcast, last.accepted, still_needed)
        sums, reporters, warnings, bytes_sent = self._gather(task)

        images = sum(self.images[site] for site in reporters)
        total = Total(sums.part("upload"), images, sum(self.images.values()))
        server = self._method.step(server, total)
        weights = last.weights | server.weights | sums.part("averaged") / images
        if not (weights.is_finite() and server.memory.is_finite()):
            raise DivergedError(f"Round {number} gave weights that are not finite. {DIVERGED}")

        accepted = {**last.accepted, **dict.fromkeys(reporters, number)}
        replies = self._transport.ask(tasks.Validate(weights, accepted), self._transport.sites)
        (validation,) = add_up(replies, self._balance, number)
        record = {
            "sites": reporters,
            "train_loss": sums.number("loss") / images,
            "bytes_sent": bytes_sent,
        }
        state = replace(state, memory=server.memory, warnings=state.warnings + warnings)
        return self._judged(state, Snapshot(number, weights, accepted), validation, record, started)

    def _gather(self, task: tasks.Train) -> tuple[Tensors, list[str], list[str], int]:
        """The sum of the sound updates, who sent them, warnings of the rest, and all bytes."""
        reporters: list[str] = []
        sums, warnings, bytes_sent = Tensors(), [], 0
        for site, reply in self._transport.ask(task, self.participants(task.round)):
            bytes_sent += task.weights.nbytes + task.broadcast.nbytes + reply.nbytes
            if fault := self._fault(reply, task.weights):
                problem = f'In round {task.round} the update from site "{site}" {fault}.'
                if self._settings.on_bad_update == "stop":
                    raise DivergedError(f"{problem} {DIVERGED}")
                warnings.append(f"{problem} The round went on without it.")
                continue
            sums = sums + reply if reporters else reply
            reporters.append(site)
        if not reporters:
            raise DivergedError(f"In round {task.round} no site sent a sound update. {DIVERGED}")
        return sums, reporters, warnings, bytes_sent

    def _fault(self, reply: Tensors, weights: Tensors) -> str | None:
        expected = {"upload/delta": self._roles.shared, "averaged": self._roles.averaged}
        for part, names in expected.items():
            shapes = {name: tensor.shape for name, tensor in reply.part(part).items()}
            if shapes != {name: weights[name].shape for name in names}:
                return "does not have the model's names and shapes"
        return None if reply.is_finite() else "is not finite"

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
        return replace(
            state,
            last=last,
            best=last if merit is None or to_beat is None or merit > to_beat else state.best,
            history=[*state.history, record],
            warnings=list(dict.fromkeys(state.warnings + warnings)),
        )

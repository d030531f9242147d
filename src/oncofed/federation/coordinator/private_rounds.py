"""The round loop under ε: noisy sums, nothing chosen on validation, and one look at it, last."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from oncofed.algorithms.contract import Server
from oncofed.algorithms.heads.private_head import PrivateHead, Solution, noise_in_parts
from oncofed.base.tensors import Tensors
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.agreement import Verdicts
from oncofed.federation.coordinator.checkpoint import Snapshot, State
from oncofed.federation.coordinator.first_head import standardisation_by_bounds, total_of_all
from oncofed.federation.coordinator.history import RoundRecord
from oncofed.federation.coordinator.input_check import from_noisy_head
from oncofed.federation.coordinator.roster import Roster, noise_in_total
from oncofed.federation.coordinator.rounds import Coordinator
from oncofed.federation.failures import round_failed
from oncofed.metrics import noisy
from oncofed.metrics.balance import Balance
from oncofed.metrics.decision import NOISY, Decision
from oncofed.models.classifier import Classifier
from oncofed.models.input_check import InputCheck
from oncofed.models.names import as_head
from oncofed.privacy.budget import Budget, Purpose
from oncofed.targets.binary import BinaryValidation
from oncofed.targets.contract import Validation
from oncofed.training.local import optimizer_for
from oncofed.training.settings import TrainingSettings

# Each optimiser's running averages: by their names in a checkpoint, and in PyTorch.
_AVERAGES = {
    "adam": {"first": "exp_avg", "second": "exp_avg_sq"},
    "sgd": {"first": "momentum_buffer"},
}
_TOTALS, SOLUTION = "class_totals", "solution"  # in the state's memory
_VALIDATION_TOO_NOISY = (
    "Validation has too few patients to be read through the noise, so the threshold is the model's "
    "own."
)


class PrivateCoordinator(Coordinator):
    """Runs the rounds of a study under differential privacy."""

    def __init__(
        self, aggregator: Aggregator, roster: Roster, budget: Budget, training: TrainingSettings
    ) -> None:
        is_adjusted, checks = training.loss == "adjusted", budget.share("agreement") > 0
        super().__init__(aggregator, roster, adjusted_loss=is_adjusted, checks_agreement=checks)
        self._solution, self._hazard = Tensors(), 0.0  # the latter is survival's
        self._budget, self._training = budget, training
        self._n_sharing_sites = len(self.trainers) if self._settings.secure_aggregation else 1

    def start(self, weights: Tensors) -> State:
        """Runs round 0. With no rounds, it stores the head's counts, which `finish` will need."""
        state = super().start(weights)
        if self._settings.rounds:
            return state
        memory = state.memory | {_TOTALS: torch.tensor(self._class_totals)}
        # Sites will solve further heads from it, or it will give the check of inputs.
        budget = self._budget
        if budget.tested_share or budget.has_ranks or self._settings.rules.checks_inputs:
            memory |= Tensors.join(**{SOLUTION: self._solution})
        return replace(state, memory=memory)

    def inspect(self, weights: Tensors) -> Verdicts:
        if self.checks_agreement:
            self._with_head(self._with_inputs(weights))
        return self._verdicts

    def input_check(self, state: State, model: Classifier) -> InputCheck | None:
        """Gives none after rounds, whose checkpoints do not keep the head's sums."""
        if not (solution := state.memory.part(SOLUTION)):
            return None
        noise_stds = noise_in_parts(self._head_noise("directions"), self._head_noise("contrasts"))
        return from_noisy_head(Solution(**solution), model.features_summed, noise_stds)

    @property
    def _n_sharing_in_head(self) -> int:
        return 1 if self._budget.has_whole_noise_in_head else self._n_sharing_sites

    def _head_noise(self, purpose: Purpose) -> float:
        return noise_in_total(
            self._budget, purpose, self.trainers.values(), self._n_sharing_in_head
        )

    def can_go_on_from(self, state: State) -> bool:
        return True

    def is_unfinished(self, state: State) -> bool:
        return self.is_done(state) and state.history[-1].absent == list(self.trainers)

    def finish(self, state: State) -> State:
        """Validates the last round. Sites answer that for one model only, so it is stored first."""
        *earlier, last = state.history
        if _TOTALS in state.memory:
            self._class_totals = state.memory[_TOTALS].numpy()
            state = replace(state, memory=state.memory.without([_TOTALS]))
        self._begin_round(at_sites=dict.fromkeys(self.trainers, state.last.weights))
        validation, absent = self._validate_once(state.last)

        def record(seconds: float, bytes_sent: int, **scores: Any) -> RoundRecord:
            spent = {"seconds": last.seconds + seconds, "bytes_sent": last.bytes_sent + bytes_sent}
            return last.model_copy(update=scores | spent | {"absent": absent})

        return self._end_round(replace(state, history=earlier), state.last, validation, record)

    def _do_sites_hold_one_class_each(self) -> bool:
        """Says yes only if that holds even where the noise has taken much off every count."""
        counts = np.array([member.disclosed_training for member in self.trainers.values()])
        return not Balance.of(counts + 2 * self._budget.noise_std("counts")).within_sites

    def _reworded(self, warnings: list[str]) -> list[str]:
        """Blames the noise, which may hide validation's patients, and never says there are none."""
        return [_VALIDATION_TOO_NOISY] if warnings and self._budget.share("validation") else []

    def _with_inputs(self, weights: Tensors) -> Tensors:
        """Leaves tiles unstandardised: the head does not need that, and it would cost budget."""
        covariates = self._aggregator.context.signature.covariates
        return weights | standardisation_by_bounds(covariates) if covariates else weights

    def _with_head(self, weights: Tensors) -> tuple[Tensors, None, None]:
        def total(query: queries.Query) -> Tensors:
            return total_of_all(self._aggregator, self.trainers, query)

        sharing, noise_std = self._n_sharing_in_head, self._head_noise
        head = PrivateHead(directions := total(queries.SumDirections(weights, sharing)))
        if has_products := head.gains_from_products(noise := noise_std("products")):
            products = total(queries.SumProducts(weights, sharing, head.shrinkage_axes))
            with _one_thread():
                head.whiten(products, noise, fully=self._settings.rules.whitens_fully)
        query = queries.SumContrasts(
            weights, sharing, head.shrinkage_axes, head.rates, not has_products, hazard=self._hazard
        )
        covariates = self._aggregator.context.signature.covariate_widths
        solution = head.solve(total(query), noise_std(query.purpose), covariates)
        self._solution, (rows, biases) = (
            Tensors(vars(solution)),
            solution.head(self._target.head_solver()),
        )
        totals = self._solution, directions, noise_std("directions"), len(self.trainers)
        self._check_agreement(partial(queries.CompareWithNoise, weights, 1, *totals))
        weights |= as_head(*map(self._target.head_solver().from_class_rows, (rows, biases)))
        if not self._settings.rounds:  # with less noise than the sum of the sites' own counts
            self._class_totals = head.counts.numpy()
        return weights, None, None

    def _train(self, state: State, round: int) -> tuple[Server, list[str], None]:
        """Trains one round, at the sites or by one step of the coordinator's.

        A site that adds only its share of the noise may take no step: that would build on too
        little. So where noise is shared, a round is one step of the coordinator's.
        """
        if self._n_sharing_sites == 1:
            return *super()._train(state, round)[:2], None
        query = queries.SumGradients(state.last.weights, self._n_sharing_sites, round)
        summed = self._aggregator.total(query, list(self.trainers))
        if summed.failures:
            raise round_failed(round, summed.failures)
        mean = summed.sums.part("gradient") * (self._settings.clip_norm / self._class_totals.sum())
        server = Server(state.last.weights.only(mean), state.memory)
        return (
            _optimizer_step(server, mean.map(lambda t: t.float()), round, self._training),
            summed.sites,
            None,
        )

    def _validate(self, model: Snapshot, round: int, sites: list[str]) -> tuple[None, list[str]]:
        return None, list(self.trainers)

    def _validate_once(self, model: Snapshot) -> tuple[Validation, list[str]]:
        """Validates a model, and returns its scores and the sites that are not in them."""
        if not (self._target.has_threshold and self._budget.share("validation")):
            return self._target.no_validation(), []
        sites = list(self.trainers) if self._settings.secure_aggregation else self._present
        query = queries.CountScores(model.weights, self._n_sharing_sites, Decision(), noisy.FINE)
        self._go_on_without(summed := self._aggregator.total(query, sites), model.round)
        total = {name: tensor.numpy() for name, tensor in summed.sums.items()}
        members = [self.trainers[site] for site in summed.sites]
        noise_std = noise_in_total(self._budget, "validation", members, self._n_sharing_sites)
        counts = noisy.as_histogram(total, noise_std, self._class_totals.clip(1))
        absent = [site for site in self.trainers if site not in summed.sites]
        return BinaryValidation(counts, counts, loss=float("nan"), prior_std=NOISY), absent


@contextmanager
def _one_thread() -> Iterator[None]:
    """Uses one thread, so that a resumed run asks the same next query, to the bit.

    Sites refuse any other.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _optimizer_step(
    server: Server, gradient: Tensors, step: int, settings: TrainingSettings
) -> Server:
    """Takes one step of the study's optimiser, whose averages are the server's memory."""
    weights = server.weights.map(torch.clone)
    optimizer, averages = (
        optimizer_for(list(weights.values()), settings),
        _AVERAGES[settings.optimizer],
    )
    memory = {
        part: (server.memory.part(part) or weights.zeros()).map(torch.clone) for part in averages
    }
    for name, weight in weights.items():
        weight.grad = gradient[name]
        optimizer.state[weight] = {key: memory[part][name] for part, key in averages.items()}
        optimizer.state[weight]["step"] = torch.tensor(step - 1.0)
    optimizer.step()
    optimizer.zero_grad()
    return Server(weights, Tensors.join(**memory))

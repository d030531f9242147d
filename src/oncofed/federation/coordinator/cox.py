"""Fits survival's head, exactly or under ε. There are no rounds, and nothing is validated."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from oncofed.algorithms.heads.cox import baseline_hazard, fit_cox
from oncofed.algorithms.heads.private_head import Solution
from oncofed.algorithms.heads.triangles import mirrored
from oncofed.base.tensors import Tensors
from oncofed.federation import queries
from oncofed.federation.coordinator.checkpoint import Snapshot, State
from oncofed.federation.coordinator.first_head import total_of_all
from oncofed.federation.coordinator.private_rounds import SOLUTION, PrivateCoordinator
from oncofed.federation.coordinator.rounds import Coordinator
from oncofed.federation.model_roles import ABLATIONS, Role
from oncofed.metrics.agreement import alarms_of
from oncofed.models.names import as_head
from oncofed.targets.survival import HazardDecision


def models_in(state: State) -> dict[Role, Snapshot]:
    """Returns the fitted model; and with covariates, those of the image and of the rest alone."""
    model, heads = state.last, {role: state.memory.part(role) for role in ABLATIONS}
    ablations = {r: replace(model, weights=model.weights | h) for r, h in heads.items() if h}
    return {"kept": model, **ablations}


def _state_of(weights: Tensors, heads: list[Tensors], baseline: float, alarms: list[str]) -> State:
    """heads: of the whole model, and of any `ABLATIONS`. baseline: the hazard by the horizon."""
    model = Snapshot(0, weights | heads[0], decision=HazardDecision.of(baseline))
    memory = Tensors.join(**dict(zip(ABLATIONS, heads[1:], strict=False)))
    return State(model, model, memory, history=[], warnings=alarms)


class CoxCoordinator(Coordinator):
    """Fits the Cox model of a study without noise."""

    def start(self, weights: Tensors) -> State:
        weights = self._with_inputs(weights)
        total = partial(total_of_all, self._aggregator, self.trainers)
        at_zero = total(queries.SumRiskSets(weights))
        centre = at_zero["sums"] / at_zero["patients"].clamp(min=1)
        replies: dict[bytes, Tensors] = {}

        def reply_at(coefficients: np.ndarray) -> Tensors:
            if (key := coefficients.tobytes()) not in replies:
                rows = torch.from_numpy(coefficients)
                replies[key] = total(queries.TryCoefficients(weights, rows, centre))
            return replies[key]

        def likelihoods(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            reply = reply_at(coefficients)
            return reply["likelihoods"].numpy(), reply["gradients"].numpy()

        # On one thread, so that a resumed run asks the same queries, to the bit.
        with threadpool_limits(1):
            coefficients = fit_cox(
                mirrored(at_zero["information"]).numpy(),
                at_zero["gradient"].numpy(),
                at_zero.number("events"),
                sum(self._aggregator.context.signature.covariate_widths),
                likelihoods,
                self._settings.head_strength,
            )
        last, rows = reply_at(coefficients), torch.from_numpy(coefficients)
        baseline = baseline_hazard(last["events"].numpy(), last["exposure"].numpy())
        heads = [as_head(row, -row @ centre) for row in rows]
        return _state_of(weights, heads, baseline, alarms_of(self._verdicts))


class PrivateCoxCoordinator(PrivateCoordinator):
    """Takes a Cox model's first step from zero, by the noisy sums of any private head."""

    def start(self, weights: Tensors) -> State:
        weights, signature = self._with_inputs(weights), self._aggregator.context.signature
        query = queries.CountEvents(weights, self._n_sharing_sites)
        baseline = query.hazard_in(total_of_all(self._aggregator, self.trainers, query))
        self._hazard = baseline / signature.outcome.horizon
        self._with_head(weights)
        solutions, solver = [whole := Solution(**self._solution)], signature.head_solver
        if signature.covariates:
            solutions += [whole.reading_only(covariates=which) for which in (False, True)]
        heads = [as_head(*map(solver.from_class_rows, one.head(solver))) for one in solutions]
        state = _state_of(weights, heads, baseline, alarms_of(self._verdicts))
        return replace(state, memory=state.memory | Tensors.join(**{SOLUTION: self._solution}))

    def is_unfinished(self, state: State) -> bool:
        return False

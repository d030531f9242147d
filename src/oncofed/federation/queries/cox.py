"""The queries that fit survival's head. `algorithms/heads/cox.py` explains them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oncofed.algorithms.heads.cox import SPANS, exposure_in_spans
from oncofed.algorithms.heads.triangles import triangle_of, triangle_size
from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.queries.bounds import are_bounded, are_non_negative
from oncofed.federation.queries.contract import Noised, Notice
from oncofed.federation.queries.head import FeatureQuery
from oncofed.federation.site.site import Site
from oncofed.metrics.survival.cox import PartialLikelihood
from oncofed.privacy.budget import Purpose, patient_weights

_MOST_MODELS = 3
_LARGEST_LOG_RATIO = 8  # in the baseline's sums, which one odd image must not swamp


class _CoxQuery(FeatureQuery):
    serves = ("training",)
    is_of_survival = True

    def is_plausible(self, reply: Tensors) -> bool:
        return are_bounded(*reply.values())


def _likelihood(examples: Examples, log_hazards: np.ndarray) -> PartialLikelihood:
    weights = patient_weights(examples.groups)
    return PartialLikelihood(examples.times, examples.labels, weights, log_hazards)


@dataclass(frozen=True)
class SumRiskSets(_CoxQuery):
    """Asks for the gradient and the information of the site's partial likelihood, at zero."""

    notice = Notice(
        when="Round 0, for survival",
        parts="patients events sums gradient information",
        meaning="The network turns each training image into hundreds or thousands of numbers. "
        "Their sum; and, added up over all events, how that patient's numbers differ from those "
        "of the patients still followed, and how those vary together",
        in_review="sums of the training images' features and of their products, weighted by how "
        "each patient fared. No patient's time is sent.",
    )

    def compute(self, site: Site, examples: Examples) -> Tensors:
        inputs, weights = site.training_inputs(self.weights), patient_weights(examples.groups)
        likelihood = _likelihood(examples, np.zeros(len(examples)))
        return from_numpy(
            patients=weights.sum(),
            events=weights @ examples.labels,
            sums=weights @ inputs,
            gradient=likelihood.gradient(inputs),
            information=triangle_of(torch.from_numpy(likelihood.information(inputs))).numpy(),
        )

    def layout(self, run: RunContext) -> Layout:
        vector, triangle = (self.width,), (triangle_size(self.width),)
        return doubles(patients=(), events=(), sums=vector, gradient=vector, information=triangle)


@dataclass(frozen=True)
class TryCoefficients(_CoxQuery):
    """Asks for the partial likelihood and its gradient, at each of a few models' coefficients."""

    notice = Notice(
        when="Round 0, for survival, about ten times",
        parts="likelihoods gradients events exposure",
        meaning="How well up to three models fit the training patients, and how they should "
        "change. For each quarter of the time up to the horizon, the number of events, and of "
        "the patients at risk, weighted by their predicted hazards",
        in_review="the number of events, and of the patients at risk, in four spans of time",
    )

    coefficients: Tensor  # (models, inputs)
    centre: Tensor  # the inputs of the average patient

    def is_well_formed(self, site: Site) -> bool:
        shapes = self.coefficients.shape[1:], self.centre.shape
        is_small = 0 < len(self.coefficients) <= _MOST_MODELS
        return super().is_well_formed(site) and shapes == ((self.width,),) * 2 and is_small

    def compute(self, site: Site, examples: Examples) -> Tensors:
        inputs, weights = site.training_inputs(self.weights), patient_weights(examples.groups)
        log_ratios = self.coefficients.numpy() @ (inputs - self.centre.numpy()).T
        models = [_likelihood(examples, row) for row in log_ratios]
        horizon, times = site.signature.outcome.horizon, examples.times
        spans = np.searchsorted(np.arange(1, SPANS + 1) / SPANS * horizon, times)
        ratios = weights * np.exp(log_ratios[0].clip(None, _LARGEST_LOG_RATIO))
        return from_numpy(
            likelihoods=np.array([model.value for model in models]),
            gradients=np.array([model.gradient(inputs) for model in models]),
            events=np.bincount(spans, weights * examples.labels, SPANS + 1)[:SPANS] * 1.0,
            exposure=ratios @ exposure_in_spans(times, horizon),
        )

    def layout(self, run: RunContext) -> Layout:
        shape, spans = tuple(self.coefficients.shape), (SPANS,)
        return doubles(likelihoods=shape[:1], gradients=shape, events=spans, exposure=spans)

    def is_plausible(self, reply: Tensors) -> bool:
        counts = map(are_non_negative, (reply["events"], reply["exposure"]))
        return super().is_plausible(reply) and all(counts)


@dataclass(frozen=True)
class CountEvents(Noised):
    """Asks for the events and the time of follow-up up to the horizon: the baseline hazard."""

    notice = Notice(
        when="Round 0, for survival",
        parts="events exposure",
        meaning="How many training patients had the event by the horizon, and their total time of "
        "follow-up until then",
        in_review="the number of events, and the total time of follow-up, up to the horizon",
    )
    is_of_survival = True

    @property
    def purpose(self) -> Purpose:
        return "hazard"

    def examples(self, site: Site) -> Examples:
        return site.training_images

    def compute(self, site: Site, examples: Examples) -> Tensors:
        """Gives the events the larger part of a patient's length of 1, since they are fewer."""
        shares = examples.times / site.signature.outcome.horizon
        weights = patient_weights(examples.groups)
        events, exposure = weights @ (examples.labels * (shares <= 1)), weights @ shares.clip(0, 1)
        return from_numpy(events=0.8 * events, exposure=0.6 * exposure)

    @staticmethod
    def hazard_in(total: Tensors) -> float:
        """Returns the cumulative hazard by the horizon."""
        return max(total.number("events") / 0.8, 1) / max(total.number("exposure") / 0.6, 1)

    def layout(self, run: RunContext) -> Layout:
        return doubles(events=(), exposure=())

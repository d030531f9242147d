"""The queries that validate an exact study's models, by histograms of logits and summed losses."""

from dataclasses import dataclass

import numpy as np

from oncofed.algorithms.heads.contract import RIDGE_PENALTIES, Heads
from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.queries.bounds import MOST, are_bounded, are_counts, are_non_negative
from oncofed.federation.queries.contract import Notice, WithWeights
from oncofed.federation.site.site import Site
from oncofed.federation.site.state import Accepted
from oncofed.metrics.balance import relative_weights
from oncofed.metrics.histogram import BINS, histogram, normal_histogram
from oncofed.privacy.microaggregation import microaggregated
from oncofed.targets.contract import Target, Validation
from oncofed.training import outputs

_LARGEST_LOGIT = 50  # logits are clipped to this in the moments


class _ValidationQuery(WithWeights):
    """A query whose reply has, for each head, a plain histogram and a class-balanced one.

    In a masked total of weighted histograms, the weight in each bin would show whose image that
    is. So under masks only the weighted moments are sent, which stand for a normal histogram.
    """

    within_sites: bool

    @property
    def n_heads(self) -> int:
        return 1

    def logits(self, site: Site, examples: Examples) -> np.ndarray:
        """Returns a row of logits for each head."""
        raise NotImplementedError

    def examples(self, site: Site) -> Examples:
        return site.disclosed["validation"]

    def compute(self, site: Site, examples: Examples) -> Tensors:
        target, labels = site.signature.target, examples.labels
        training = np.bincount(site.disclosed["train"].labels, minlength=target.n_outputs)
        weights = relative_weights(target.one_vs_rest_counts(training), self.within_sites)[
            ..., None
        ]

        def pooled_histogram(values: np.ndarray, sides: np.ndarray) -> np.ndarray:
            pooled = microaggregated(values, sides, examples.groups, site.disclosure.minimum)
            return histogram(pooled, sides)

        def sums_of(logits: np.ndarray) -> Tensors:
            with np.errstate(invalid="ignore"):  # a logit that is not finite shows in the loss
                sums, finite = target.validation_sums(logits, labels), np.nan_to_num(logits)
                sums["histograms"] = target.one_vs_rest(pooled_histogram, finite, labels)
            if site.settings.secure_aggregation:
                sums["moments"] = target.one_vs_rest(_moments, finite, labels) * weights
            else:
                sums["balanced"] = sums["histograms"] * weights
            return from_numpy(**sums)

        return Tensors.stack([sums_of(row) for row in self.logits(site, examples)])

    def layout(self, run: RunContext) -> Layout:
        target, no_labels = run.signature.target, np.zeros(0, int)
        sums = target.validation_sums(target.no_logits, no_labels)
        rows = target.one_vs_rest_counts(np.zeros(target.n_outputs)).shape
        shapes = {name: array.shape for name, array in sums.items()} | {"histograms": (*rows, BINS)}
        is_masked = run.settings.secure_aggregation
        shapes |= {"moments": (*rows, 3)} if is_masked else {"balanced": (*rows, BINS)}
        return doubles(**{name: (self.n_heads, *shape) for name, shape in shapes.items()})

    def is_plausible(self, reply: Tensors) -> bool:
        balanced = reply.get("balanced", histograms := reply["histograms"])
        return (
            are_bounded(balanced, limit=MOST)
            and are_non_negative(balanced)
            and not balanced[histograms == 0].any()
            and are_counts(*reply.without(["balanced", "moments", "losses"]).values())
        )

    def validations(self, total: Tensors, target: Target) -> list[Validation]:
        """Splits the total of the replies into one validation for each head."""
        arrays = {name: tensor.numpy() for name, tensor in total.items()}
        if "moments" in arrays:
            arrays["balanced"] = np.apply_along_axis(_histogram_from, -1, arrays["moments"])
        rows = ({name: array[n] for name, array in arrays.items()} for n in range(self.n_heads))
        return [target.validation(row) for row in rows]


@dataclass(frozen=True)
class TryHeads(_ValidationQuery):
    """Asks how each of several heads does on the validation images."""

    notice = Notice(
        when="Round 0",
        parts="bins histograms balanced moments losses confusion",
        meaning="As `Validate`, for up to seven models",
    )

    heads: Heads
    within_sites: bool  # whether classes are balanced within each site, or only across them

    @property
    def n_heads(self) -> int:
        return len(self.heads.biases)

    def is_well_formed(self, site: Site) -> bool:
        return max(len(self.heads.weights), self.n_heads) <= len(RIDGE_PENALTIES)

    def logits(self, site: Site, examples: Examples) -> np.ndarray:
        site.learner.load(self.weights)
        return self.heads.logits_of(site.head_inputs(examples))


@dataclass(frozen=True)
class Validate(_ValidationQuery):
    """Asks how the model does on the validation images."""

    notice = Notice(
        when="Each round",
        parts="bins histograms balanced moments losses confusion",
        meaning="For each class, a histogram of the model's outputs on the validation images, as "
        "the bins that are in use and their counts; the same, rescaled, or under masks only its "
        "mean and spread; and the summed error. The outputs are first pooled in groups of your "
        "minimum of patients, of which only the mean and spread remain.",
        in_review="histograms of the model's outputs on the validation images",
    )
    needs_every_site = False

    accepted: Accepted
    within_sites: bool

    def logits(self, site: Site, examples: Examples) -> np.ndarray:
        site.learner.load(site.own_model(self.weights, self.accepted))
        key = site.cache_key(self.accepted)
        return outputs.logits(site.learner.model, examples, stored_as=key)[None]


def _moments(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns (2, 3): each side's count, sum and sum of squares."""
    return np.eye(2)[labels].T @ logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)[:, None] ** np.arange(
        3
    )


def _histogram_from(moments: np.ndarray) -> np.ndarray:
    """Returns the normal histogram that has this weight, sum and sum of squares."""
    if moments[0] <= 0:
        return np.zeros(BINS)
    _, mean, square = moments / moments[0]
    return moments[0] * normal_histogram(mean, max(square - mean**2, 0) ** 0.5)

"""The queries that validate and test a private study's model, by a few noisy counts."""

from dataclasses import dataclass

from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.queries.contract import ApprovedStudy, Noised, Notice
from oncofed.federation.site.site import Site
from oncofed.metrics import noisy
from oncofed.metrics.decision import Decision
from oncofed.privacy.budget import Purpose, patient_weights
from oncofed.targets import target_for
from oncofed.training import outputs


@dataclass(frozen=True)
class _ScoreCounts(Noised):
    needs_every_site = False
    is_lasting = True

    decision: Decision
    bins: int

    @property
    def purpose(self) -> Purpose:
        return "scores"

    def is_well_formed(self, site: Site) -> bool:
        lengths = {len(self.decision.shifts), len(self.decision.thresholds)}
        return (
            super().is_well_formed(site)
            and lengths == {len(site.signature.classes)}
            and self.bins in (noisy.COARSE, noisy.FINE)
        )

    def compute(self, site: Site, examples: Examples) -> Tensors:
        learner = site.learner
        learner.load(self.weights)
        has_initial_encoder = learner.has_frozen_encoder or not self.noise_at(site).budget.rounds
        key = learner.identity if has_initial_encoder else None
        logits = outputs.logits(learner.model, examples, learner.advance, key)
        weights = patient_weights(examples.groups)
        return from_numpy(
            **noisy.counted(logits, examples.labels, weights, self.decision, self.bins)
        )

    def layout(self, run: RunContext) -> Layout:
        return doubles(**noisy.shapes_of(run.signature.outputs, self.bins))


@dataclass(frozen=True)
class CountScores(_ScoreCounts):
    """Asks for a coarse histogram of the validation patients' scores, to choose a threshold."""

    notice = Notice(
        when="After training, unless classes are named",
        parts="histograms",
        meaning="For each class, how many validation patients have a score in each of 8 or 16 "
        "ranges",
        in_review="histograms of the model's outputs on the validation images",
    )

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return target_for(study.classes).has_threshold

    def examples(self, site: Site) -> Examples:
        return site.disclosed["validation"]


@dataclass(frozen=True)
class CountTestScores(_ScoreCounts):
    """Asks for a coarse histogram of the test patients' scores."""

    notice = Notice(
        when="At the end",
        parts="histograms confusion",
        meaning="The same of the test patients; for three classes or more, also how often each was "
        "called each other",
        in_review="histograms, and counts of right and wrong calls, on the test images",
    )
    family = "test"

    def examples(self, site: Site) -> Examples:
        return site.disclosed["test"]

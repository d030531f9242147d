"""Scores a model from the few noisy counts that real sites send under ε."""

from functools import partial

import numpy as np

from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.coordinator.roster import Roster, noise_in_total
from oncofed.metrics import noisy
from oncofed.metrics.records import Scored
from oncofed.privacy.budget import Budget
from oncofed.runs.evaluation.evidence.sums import FromSums
from oncofed.runs.evaluation.summary import checked_summary
from oncofed.runs.results.model import ClassScores, TestSummary


class FromNoisyCounts(FromSums):
    """Tests on real sites under ε, which can afford to be asked only once."""

    def __init__(self, aggregator: Aggregator, roster: Roster, budget: Budget) -> None:
        super().__init__(aggregator, roster)
        self._budget = budget

    def pooled(self, model: Snapshot) -> Scored:
        return self.summary(model)

    def summary(self, model: Snapshot) -> TestSummary:
        study, sites = self._aggregator.context.settings, self._sites
        n_sharing_sites = len(sites) if study.secure_aggregation else 1
        noise_of = partial(noise_in_total, self._budget, "scores", n_sharing_sites=n_sharing_sites)
        patients = np.sum([member.counts_in("test") for member in self._roster.values()], axis=0)
        bins = noisy.bins_for(patients, noise_of(self._roster.values()))
        query = queries.CountTestScores(model.weights, n_sharing_sites, model.decision, bins)
        total = self._sums_in(summed := self._aggregator.total(query, sites))
        noise_std = noise_of([self._roster[site] for site in summed.sites])
        pooled, by_class = noisy.scored(total, noise_std, len(self._classes), study.seed)
        pairs = zip(self._classes, by_class, strict=False)
        classes = {name: ClassScores(**scores.given) for name, scores in pairs}
        summary = checked_summary(pooled, self._site_scores({}), classes, None, None)
        return summary.with_histograms(noisy.occupied(total, model.decision))

"""Scores a model on real sites that hide their own scores: behind masks, or under noise."""

from functools import partial

import numpy as np

from oncofed.federation import tasks
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.coordinator.roster import Roster, noise_in_total
from oncofed.metrics import noisy
from oncofed.metrics.records import Scored
from oncofed.metrics.scores import Predictions, as_number, concatenate, mean_of_defined, ratio
from oncofed.runs.guarantee import budget_of
from oncofed.runs.results.model import ClassScores, TestSummary
from oncofed.runs.scoring.summary import aucs_of_sites, checked_summary
from oncofed.runs.scoring.testing import FromSums
from oncofed.study.schema import Study


class FromTotals(FromSums):
    """Under secure aggregation."""

    def summary(self, model: Snapshot) -> TestSummary:
        summed = self._aggregator.total(self._task(model), self._sites)
        total, sites = self._sums_in(summed), self._site_scores({})
        labels = concatenate([self._labels_at(site) for site in summed.sites])
        site_only, _ = aucs_of_sites(sites, labels.against_the_rest())
        within_sites = as_number(mean_of_defined(ratio(*total["pairs"].T)))
        return self._summary_of(total, sites, site_only, within_sites)

    def _labels_at(self, site: str) -> Predictions:
        """Its counts, as predictions that say nothing."""
        counts = self._roster[site].disclosed_in("test")
        labels = np.repeat(np.arange(len(counts)), counts)
        nothing = np.zeros((len(labels), len(counts)) if self._classes else len(labels))
        return Predictions(
            labels, nothing, labels, labels, np.full(len(labels), site), self._classes
        )


class FromNoisyCounts(FromSums):
    """Under ε, where sites can afford to be asked only once."""

    def __init__(self, aggregator: Aggregator, roster: Roster, study: Study) -> None:
        super().__init__(aggregator, roster)
        self._study = study

    def pooled(self, model: Snapshot) -> Scored:
        return self.summary(model)

    def summary(self, model: Snapshot) -> TestSummary:
        study, asked = self._study, self._sites
        sharers = len(asked) if study.secure_aggregation else 1
        noise_of = partial(noise_in_total, budget_of(study), "scores", sharers=sharers)
        patients = np.sum([member.counts_in("test") for member in self._roster.values()], axis=0)
        bins = noisy.bins_for(patients, noise_of(self._roster.values()))
        task = tasks.CountTestScores(model.weights, sharers, model.decision, bins)
        total = self._sums_in(summed := self._aggregator.total(task, asked))
        deviation = noise_of([self._roster[site] for site in summed.sites])
        pooled, each = noisy.scored(total, deviation, len(self._classes), study.seed)
        histograms = noisy.occupied(total, model.decision)
        classes = {
            name: ClassScores(**own.given, histogram=histogram)
            for name, own, histogram in zip(self._classes, each, histograms, strict=False)
        }
        summary = checked_summary(pooled, self._site_scores({}), classes, None, None)
        return summary if classes else summary.model_copy(update={"histogram": histograms[0]})

"""Scores a model from masked sums, of which only the total over sites is seen."""

import numpy as np

from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.metrics.scores import Predictions, as_number, concatenate, mean_of_defined, ratio
from oncofed.metrics.sums import Sums
from oncofed.runs.evaluation.evidence.sums import FromSums
from oncofed.runs.evaluation.summary import aucs_of_sites
from oncofed.runs.results.model import TestSummary


class FromTotals(FromSums):
    """Tests on real sites under secure aggregation, which shows no site's own scores."""

    def summary(self, model: Snapshot) -> TestSummary:
        self._total, sites = self._sums_of(model)[0], self._site_scores({})
        total, labels = self._total, concatenate([self._labels_at(site) for site in self._sites])
        site_only, _ = aucs_of_sites(sites, labels.against_the_rest())
        within_sites = as_number(mean_of_defined(ratio(*total["pairs"].T)))
        return self._summary_of(model, total, sites, site_only, within_sites)

    def _sums_of(self, model: Snapshot) -> tuple[Sums, dict[str, Sums]]:
        return self._sums_in(self._aggregator.total(self._test_query(model), self._sites)), {}

    def _labels_at(self, site: str) -> Predictions:
        """Returns a site's counts as predictions that say nothing."""
        counts = self._roster[site].disclosed_in("test")
        labels = np.repeat(np.arange(len(counts)), counts)
        nothing = np.zeros((len(labels), len(counts)) if self._classes else len(labels))
        return Predictions(
            labels, nothing, labels, labels, np.full(len(labels), site), self._classes
        )

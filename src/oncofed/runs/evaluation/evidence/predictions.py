"""Scores a model from each image's prediction, which only simulated sites disclose."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.failures import Failure, round_failed
from oncofed.metrics.intervals import scored
from oncofed.metrics.records import Scored
from oncofed.metrics.scores import Predictions, concatenate
from oncofed.runs.evaluation.summary import summary_of_predictions
from oncofed.runs.results.model import TestSummary


class FromPredictions:
    """Tests on sites that disclose each image's prediction, as simulated ones do."""

    def __init__(
        self,
        aggregator: Aggregator,
        roster: Roster,
        seed: int,
        working: Callable[[str, int], AbstractContextManager[object]],
    ) -> None:
        self._aggregator, self._roster, self._seed = aggregator, roster, seed
        self._classes = aggregator.context.signature.classes
        self._working = working  # shows progress
        self._known: dict[tuple[int, bool, bool], Predictions] = {}
        self.failures: dict[str, Failure] = {}

    def predictions(self, model: Snapshot, *, personal: bool = False) -> Predictions:
        """Returns the model's predictions, site by site, in the order of each one's `Examples`."""
        key = model.round, bool(model.accepted), personal
        if key not in self._known:
            kind = queries.PredictPersonal if personal else queries.Predict
            query, parts = kind(model.weights, model.accepted, model.decision), []
            images = sum(int(member.counts_in("test").sum()) for member in self._roster.values())
            with self._working("testing", images):
                replies = list(self._aggregator.singles(query, list(self._roster)))
            for site, reply in replies:
                if isinstance(reply, Failure):
                    raise round_failed(model.round, {site: reply})
                columns = {name: tensor.numpy() for name, tensor in reply.items()}
                sites = np.full(len(reply["labels"]), site)
                parts.append(Predictions(**columns, sites=sites, classes=self._classes))
            self._known[key] = concatenate(parts)
        return self._known[key]

    def pooled(self, model: Snapshot) -> Scored:
        return scored(self._disclosed(model), self._seed)

    def summary(self, model: Snapshot) -> TestSummary:
        counts = {site: member.named_counts(self._classes) for site, member in self._roster.items()}
        return summary_of_predictions(self._disclosed(model), counts, self._seed)

    def _disclosed(self, model: Snapshot) -> Predictions:
        """Returns the predictions less the classes that real sites withhold, so scores agree."""
        predictions = self.predictions(model)
        masks = [
            member.withheld_in("test")[predictions.at(site).labels] == 0
            for site, member in self._roster.items()
        ]
        return predictions.only(np.concatenate(masks))

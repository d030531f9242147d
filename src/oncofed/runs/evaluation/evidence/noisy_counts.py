"""Scores a model from the few noisy counts that real sites send under ε."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oncofed.data.columns.subgroups import listed_subgroups
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.coordinator.roster import Roster, noise_in_total
from oncofed.federation.model_roles import Role
from oncofed.metrics import noisy
from oncofed.metrics.heterogeneity import heterogeneity_of_intervals
from oncofed.metrics.noisy_ranks import NoisyRanks
from oncofed.metrics.records import Measured, Scored, ScoreValues
from oncofed.metrics.sums import unscored
from oncofed.privacy.budget import Budget, Purpose
from oncofed.runs.evaluation.analyses import of_subgroups
from oncofed.runs.evaluation.evidence.contract import role_of
from oncofed.runs.evaluation.evidence.sums import FromSums
from oncofed.runs.evaluation.summary import checked_summary
from oncofed.runs.results.model import (
    AgainstAlone,
    Baselines,
    ClassScores,
    FurtherScores,
    Seen,
    TestSummary,
    WithinSites,
)


class FromNoisyCounts(FromSums):
    """Tests on real sites under ε, which can afford to be asked only once."""

    def __init__(
        self, aggregator: Aggregator, roster: Roster, budget: Budget, rivals: tuple[Role, ...] = ()
    ) -> None:
        """rivals: the predictions that the model's are set against, within sites."""
        super().__init__(aggregator, roster)
        self._budget, self._rivals, self._seed = budget, rivals, aggregator.context.settings.seed
        self._ranks: NoisyRanks  # of the last summary, if there are rivals

    def pooled(self, model: Snapshot) -> Scored:
        return self.summary(model)

    def summary(self, model: Snapshot) -> TestSummary:
        query = self._count_query(model, "scores")
        total, noise_std = self._total_of(query)
        pooled, by_class = noisy.scored(total, noise_std, len(self._classes), self._seed)
        pairs = zip(self._classes, by_class, strict=False)
        classes = {name: ClassScores(**scores.given) for name, scores in pairs}
        summary = checked_summary(pooled, self._site_scores({}), classes, None, None)
        if self._rivals:
            ranks, noise_std = self._total_of(
                queries.CountRanks(**vars(query), rivals=self._rivals)
            )
            self._ranks = NoisyRanks(ranks["ranks"], noise_std, len(self._classes), self._seed)
            within = self._ranks.auc(0)
            changes = {"within_site_auc": within.value, "within_site_interval": within.interval}
            summary = summary.model_copy(update=changes)
        return summary.with_histograms(noisy.occupied(total, model.decision))

    def baselines(self, model: Snapshot, version: str) -> Baselines:
        ours, theirs, gain = self._within_sites(model, "alone-with-noise")
        within = AgainstAlone(alone=theirs, federated=ours, gain=gain)
        return Baselines(alone={}, pooled=None, within_sites=within)

    def seen(self, model: Snapshot) -> Seen:
        """Has the AUCs within sites alone, since the budget buys no more."""
        unseen, seen, change = self._within_sites(model, "seen")
        none = unscored(len(self._classes))
        return Seen(
            **none.given,
            gain=ScoreValues(**none.intervals.given),
            gain_intervals=none.intervals,
            sites={},
            within_sites=WithinSites(seen=seen, unseen=unseen, change=change),
        )

    def units(self, model: Snapshot, units: queries.UnitRequest) -> Scored:
        query = queries.CountUnitScores(**vars(self._count_query(model, "units")), units=units)
        return noisy.scored(*self._total_of(query), len(self._classes), self._seed)[0]

    def subgroups(
        self, model: Snapshot, requests: Sequence[str]
    ) -> tuple[FurtherScores, list[str]]:
        query = replace(self._count_query(model, "subgroups"), bins=noisy.COARSE)
        parts, warnings = {}, []
        for request in requests:
            column, names = listed_subgroups(request)
            question = queries.CountSubgroupScores(**vars(query), subgroups=request)
            total, noise_std = self._total_of(question)
            by_name = {
                n: {key: part[i] for key, part in total.items()} for i, n in enumerate(names)
            }
            parts[column] = {
                name: noisy.scored(counts, noise_std, len(self._classes), self._seed)[0]
                for name, counts in by_name.items()
                if noisy.is_above_noise(counts, noise_std)
            }
            if lost := [name for name in names[:-2] if name not in parts[column]]:
                warnings.append(
                    f"By {column}, these subgroups are not scored, since they have too few "
                    f"patients to be seen through the noise: {', '.join(lost)}."
                )
        parts = {column: part for column, part in parts.items() if part}
        return of_subgroups(parts, lambda scored: scored, heterogeneity_of_intervals), warnings

    def _within_sites(self, model: Snapshot, *rivals: Role, version: str = "") -> list[Measured]:
        (place,) = (1 + self._rivals.index(role) for role in rivals)
        return [self._ranks.auc(0), self._ranks.auc(place), self._ranks.gain(0, over=place)]

    def _count_query(self, model: Snapshot, purpose: Purpose) -> queries.CountTestScores:
        is_masked = self._aggregator.context.settings.secure_aggregation
        n_sharing_sites, members = len(self._sites) if is_masked else 1, self._roster.values()
        patients = np.sum([member.counts_in("test") for member in members], axis=0)
        bins = noisy.bins_for(
            patients, noise_in_total(self._budget, purpose, members, n_sharing_sites)
        )
        return queries.CountTestScores(
            model.weights, n_sharing_sites, model.decision, bins, stored=role_of(model)
        )

    def _total_of(self, query: queries.Noised) -> tuple[noisy.Counts, float]:
        """Returns the total, and the standard deviation of its noise."""
        total = self._sums_in(summed := self._aggregator.total(query, self._sites))
        members = [self._roster[site] for site in summed.sites]
        return total, noise_in_total(self._budget, query.purpose, members, query.n_sharing_sites)

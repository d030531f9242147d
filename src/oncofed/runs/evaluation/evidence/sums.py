"""Scores a model from the sums that each real site of an exact study sends."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from oncofed.base.errors import OncofedError
from oncofed.base.tensors import Tensors
from oncofed.base.wording import some_of
from oncofed.data.columns.subgroups import listed_subgroups
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator, ReplyTotal, add_replies
from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.failures import Failure, described
from oncofed.metrics import sums
from oncofed.metrics.heterogeneity import heterogeneity_of_sums
from oncofed.metrics.records import Scored
from oncofed.metrics.scores import concatenate
from oncofed.runs.evaluation.analyses import of_subgroups
from oncofed.runs.evaluation.summary import aucs_of_sites, checked_summary
from oncofed.runs.results.model import (
    ClassScores,
    FurtherScores,
    PersonalScores,
    SiteScores,
    TestSummary,
)

_NO_EDGES = torch.zeros(0).long()


class FromSums:
    """Tests on real sites, which disclose only sums. One that fails once is not asked again."""

    def __init__(self, aggregator: Aggregator, roster: Roster) -> None:
        self._aggregator, self._roster = aggregator, roster
        self._classes = aggregator.context.signature.classes
        self.failures: dict[str, Failure] = {}

    def pooled(self, model: Snapshot) -> Scored:
        return sums.scored(
            self._sums_in(self._aggregator.total(self._test_query(model), self._sites))
        )

    def summary(self, model: Snapshot) -> TestSummary:
        query = self._test_query(model)
        replies = list(self._aggregator.singles(query, self._sites))
        total = self._sums_in(add_replies(replies))
        by_site = {site: _as_arrays(r) for site, r in replies if isinstance(r, Tensors)}
        sites = self._site_scores(by_site)
        by_class = (
            [sums.as_predictions(one, site) for one in sums.against_the_rest(site_sums)]
            for site, site_sums in by_site.items()
        )
        binned = [concatenate(list(of_class)) for of_class in zip(*by_class, strict=True)]
        return self._summary_of(total, sites, *aucs_of_sites(sites, binned))

    def personal(self, model: Snapshot) -> dict[str, PersonalScores]:
        """Scores each site under its personal head. Sums cannot be paired, so it has no gains."""
        scores = {}
        for site in self._sites:  # each with bins of its own, as its probabilities are
            query = queries.TestPersonal(model.weights, model.accepted, model.decision, _NO_EDGES)
            if (summed := self._aggregator.total(query, [site])).sites:
                edges = torch.from_numpy(sums.edges_for(_as_arrays(summed.sums)))
                summed = self._aggregator.total(replace(query, edges=edges), [site])
            self.failures |= summed.failures
            if summed.sites:
                scores[site] = PersonalScores(**sums.scored(_as_arrays(summed.sums)).given)
        return scores

    def subgroups(
        self, model: Snapshot, requests: Sequence[str]
    ) -> tuple[FurtherScores, list[str]]:
        """Returns the results' fields on subgroups, and warnings of what they lack."""
        query, parts, warnings = self._test_query(model), {}, []
        for request in requests:
            column, names = listed_subgroups(request)
            question = queries.TestSubgroups(**vars(query), subgroups=request)
            summed = self._aggregator.total(question, self._sites)
            warnings += [
                f"{f} The subgroups by {column} lack it." for f in described(summed.failures)
            ]
            if summed.sites:
                by_name = zip(names, sums.unstacked(_as_arrays(summed.sums)), strict=True)
                parts[column] = {name: part for name, part in by_name if part["patients"].any()}
                if empty := [name for name in names[:-2] if name not in parts[column]]:
                    warnings.append(
                        f"By {column}, these subgroups are not scored, since every site withheld "
                        f"them or has nobody in them: {', '.join(empty)}."
                    )
        parts = {column: part for column, part in parts.items() if part}
        return of_subgroups(parts, sums.scored, heterogeneity_of_sums), warnings

    def _site_scores(self, by_site: Mapping[str, sums.Sums]) -> dict[str, SiteScores]:
        """Scores each site, with empty scores for those that lack sums."""
        none = sums.scored(sums.zeros(_NO_EDGES.numpy(), len(self._classes)))
        return {
            site: SiteScores(
                **(sums.scored(by_site[site]) if site in by_site else none).given,
                counts=member.named_counts(self._classes),
            )
            for site, member in self._roster.items()
        }

    def _summary_of(
        self, total: sums.Sums, sites: dict[str, SiteScores], *aucs: float | None
    ) -> TestSummary:
        parts = sums.against_the_rest(total)
        pairs = zip(self._classes, parts, strict=False)
        classes = {name: ClassScores(**sums.scored(part).given) for name, part in pairs}
        summary = checked_summary(sums.scored(total), sites, classes, *aucs)
        return summary.with_histograms(list(map(sums.occupied, parts)))

    @property
    def _sites(self) -> list[str]:
        members = self._aggregator.transport.members
        return [site for site in self._roster if site in members and site not in self.failures]

    def _test_query(self, model: Snapshot) -> queries.Test:
        """Returns the test's query, with few bins to resample, placed by a first pass."""
        query = queries.Test(model.weights, model.accepted, model.decision, _NO_EDGES)
        edges = sums.edges_for(self._sums_in(self._aggregator.total(query, self._sites)))
        return replace(query, edges=torch.from_numpy(edges))

    def _sums_in(self, summed: ReplyTotal) -> sums.Sums:
        self.failures |= summed.failures
        if not summed.sites:
            why = some_of(described(summed.failures), 3, " ")
            raise OncofedError(f"The model is trained, but no site could test it. {why}")
        return _as_arrays(summed.sums)


def _as_arrays(tensors: Tensors) -> sums.Sums:
    return {name: tensor.numpy() for name, tensor in tensors.items()}

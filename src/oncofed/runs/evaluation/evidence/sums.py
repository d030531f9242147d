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
from oncofed.federation.model_roles import Role
from oncofed.metrics import sums
from oncofed.metrics.heterogeneity import heterogeneity_of_sums
from oncofed.metrics.records import Intervals, Measured, Scored, ScoreValues
from oncofed.metrics.scores import concatenate
from oncofed.runs.evaluation.analyses import of_subgroups
from oncofed.runs.evaluation.evidence.contract import AtSites, role_of
from oncofed.runs.evaluation.summary import aucs_of_sites, checked_summary
from oncofed.runs.results.model import (
    AgainstAlone,
    AucWithinSites,
    Baseline,
    Baselines,
    ClassScores,
    FurtherScores,
    PersonalScores,
    Seen,
    SiteScores,
    TestSummary,
    WithinSites,
)

_NO_EDGES = torch.zeros(0).long()


class FromSums:
    """Tests on real sites, which disclose only sums. One that fails once is not asked again."""

    def __init__(self, aggregator: Aggregator, roster: Roster) -> None:
        self._aggregator, self._roster = aggregator, roster
        self._classes = aggregator.context.signature.classes
        self.may_rank_pairs = True  # which a study that states no aim was not approved for
        self.failures: dict[str, Failure] = {}
        self._queries: dict[object, queries.Test] = {}
        # The sums behind the last summary: in total, and at each site that shows its own.
        self._total, self._by_site = sums.Sums(), dict[str, sums.Sums]()

    def pooled(self, model: Snapshot) -> Scored:
        return sums.scored(
            self._sums_in(self._aggregator.total(self._test_query(model), self._sites))
        )

    def summary(self, model: Snapshot) -> TestSummary:
        total, by_site = self._total, self._by_site = self._sums_of(model)
        sites = self._site_scores(by_site)
        by_class = (
            [sums.as_predictions(one, site) for one in sums.against_the_rest(site_sums)]
            for site, site_sums in by_site.items()
        )
        binned = [concatenate(list(of_class)) for of_class in zip(*by_class, strict=True)]
        return self._summary_of(model, total, sites, *aucs_of_sites(sites, binned))

    def baselines(self, model: Snapshot, version: str) -> Baselines:
        """Sets the model of the last summary against each site's own, which the sites have kept.

        version: of those baselines, since a masked site repeats its reply to the same question.
        """
        alone = self._by_site_against(AtSites.of(model, "alone", version))
        ours, theirs, gain = self._within_sites(model, "alone", version=version)
        within = AgainstAlone(alone=theirs, federated=ours, gain=gain)
        is_of_several = len(alone) > 1 or not self._by_site
        return Baselines(alone=alone, pooled=None, within_sites=within if is_of_several else None)

    def seen(self, model: Snapshot) -> Seen:
        """Sets the left-out sites of the last summary against the folds by patient."""
        by_patient = AtSites.of(model, "seen")
        unseen, seen, change = self._within_sites(model, "seen")
        return Seen(
            **_against(self._total, self._sums_of(by_patient)[0]).given,
            auc_within_sites=AucWithinSites(ours=unseen, theirs=seen, gain=change),
            sites=self._by_site_against(by_patient),
            within_sites=WithinSites(seen=seen, unseen=unseen, change=change),
        )

    def by_fold(self, model: Snapshot, folds: int) -> list[Scored]:
        query = queries.TestFolds(**vars(self._test_query(model)), folds=folds)
        total = self._sums_in(self._aggregator.total(query, self._sites))
        return list(map(sums.scored, sums.unstacked(total)))

    def units(self, model: Snapshot, units: queries.UnitRequest) -> Scored:
        query = queries.TestUnits(**vars(self._first_query(model)), units=units)
        return sums.scored(
            self._sums_in(self._aggregator.total(self._with_edges(query), self._sites))
        )

    def personal(self, model: Snapshot) -> dict[str, PersonalScores]:
        """Scores each site under its personal head. Sums cannot be paired, so it has no gains."""
        scores = {}
        for site in self._sites:  # each with bins of its own, as its probabilities are
            whose = AtSites.of(model, "personal") if role_of(model) else model
            query = queries.TestPersonal(**vars(self._first_query(whose)))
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

    def _sums_of(self, model: Snapshot) -> tuple[sums.Sums, dict[str, sums.Sums]]:
        """Returns the total, and the sums of each site that shows its own."""
        replies = list(self._aggregator.singles(self._test_query(model), self._sites))
        by_site = {site: _as_arrays(r) for site, r in replies if isinstance(r, Tensors)}
        return self._sums_in(add_replies(replies)), by_site

    def _by_site_against(self, rival: Snapshot) -> dict[str, Baseline]:
        by_site = self._sums_of(rival)[1] if self._by_site else {}
        return {
            site: _against(self._by_site[site], theirs)
            for site, theirs in by_site.items()
            if site in self._by_site and theirs["patients"].any()
        }

    def _within_sites(self, model: Snapshot, *rivals: Role, version: str = "") -> list[Measured]:
        """Returns the model's AUC within sites; and for a rival also its AUC, and the gain."""
        fields = vars(self._first_query(model)).copy()
        del fields["edges"]
        fields["of_models"] += version
        summed = self._aggregator.total(queries.RankPairs(**fields, rivals=rivals), self._sites)
        ours, *theirs = self._sums_in(summed)["pairs"]
        aucs = [sums.auc_within_sites(pairs, self._total) for pairs in (ours, *theirs)]
        return aucs + [sums.auc_within_sites(ours, self._total, less) for less in theirs]

    def _site_scores(self, by_site: Mapping[str, sums.Sums]) -> dict[str, SiteScores]:
        """Scores each site, with empty scores for those that lack sums."""
        none = sums.unscored(len(self._classes))
        return {
            site: SiteScores(
                **(sums.scored(by_site[site]) if site in by_site else none).given,
                counts=member.named_counts(self._classes),
            )
            for site, member in self._roster.items()
        }

    def _summary_of(
        self, model: Snapshot, total: sums.Sums, sites: dict[str, SiteScores], *aucs: float | None
    ) -> TestSummary:
        parts = sums.against_the_rest(total)
        pairs = zip(self._classes, parts, strict=False)
        classes = {name: ClassScores(**sums.scored(part).given) for name, part in pairs}
        summary = checked_summary(sums.scored(total), sites, classes, *aucs)
        if summary.leads_within_sites and self.may_rank_pairs:
            (within,) = self._within_sites(model)
            summary = summary.model_copy(update={"within_site_interval": within.interval})
        return summary.with_histograms(list(map(sums.occupied, parts)))

    @property
    def _sites(self) -> list[str]:
        members = self._aggregator.transport.members
        return [site for site in self._roster if site in members and site not in self.failures]

    def _test_query(self, model: Snapshot) -> queries.Test:
        key = model.round, bool(model.accepted), role_of(model)
        if key not in self._queries:
            self._queries[key] = self._with_edges(self._first_query(model))
        return self._queries[key]

    @staticmethod
    def _first_query(model: Snapshot) -> queries.Test:
        query = queries.Test(model.weights, model.accepted, model.decision, _NO_EDGES)
        if isinstance(model, AtSites):
            return replace(query, stored=model.role, of_models=model.of_models)
        return query

    def _with_edges(self, query: queries.Test) -> queries.Test:
        """Gives a query few bins to resample, placed by a first pass."""
        edges = sums.edges_for(self._sums_in(self._aggregator.total(query, self._sites)))
        return replace(query, edges=torch.from_numpy(edges))

    def _sums_in(self, summed: ReplyTotal) -> sums.Sums:
        self.failures |= summed.failures
        if not summed.sites:
            why = some_of(described(summed.failures), 3, " ")
            raise OncofedError(f"The model is trained, but no site could test it. {why}")
        return _as_arrays(summed.sums)


def _against(ours: sums.Sums, theirs: sums.Sums) -> Baseline:
    gains, ends = sums.differences(ours, theirs)
    return Baseline(
        **sums.scored(theirs).given, gain=ScoreValues(**gains), gain_intervals=Intervals(**ends)
    )


def _as_arrays(tensors: Tensors) -> sums.Sums:
    return {name: tensor.numpy() for name, tensor in tensors.items()}

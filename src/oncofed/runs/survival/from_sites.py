"""Scores a model of survival from what real sites send: exact sums, or a few noisy counts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from oncofed.base.errors import OncofedError
from oncofed.base.tensors import Tensors
from oncofed.base.wording import some_of
from oncofed.data.account import SplitCounts
from oncofed.data.columns.subgroups import BLANK, OTHER, listed_subgroups
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator, ReplyTotal, add_replies
from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.coordinator.roster import Roster, noise_in_total
from oncofed.federation.failures import Failure, described
from oncofed.federation.model_roles import ABLATIONS, Role
from oncofed.federation.queries.noisy_scores import rivals_in
from oncofed.federation.queries.survival_tests import exact_rivals_in
from oncofed.metrics.noisy import COARSE
from oncofed.metrics.survival import noisy
from oncofed.metrics.survival.concordance import share_of
from oncofed.metrics.survival.life_table import LifeTable
from oncofed.models.covariates import Covariates
from oncofed.runs.evaluation import confounders
from oncofed.runs.protections.private import budget_of
from oncofed.runs.results.survival import Rival, SurvivalConfounder, SurvivalScored, SurvivalTest
from oncofed.runs.survival import scores
from oncofed.study.schema import Study


@dataclass
class AtRealSites(ABC):
    """One test of a model at real sites. A site that fails once is not asked again."""

    study: Study
    aggregator: Aggregator
    roster: Roster
    model: Snapshot
    covariates: Covariates  # with the model's standardisation
    failures: dict[str, Failure] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @abstractmethod
    def test(self) -> SurvivalTest:
        """Asks the sites, and scores their replies."""

    @property
    def _horizon(self) -> float:
        return self.aggregator.context.signature.outcome.horizon

    @property
    def _stored(self) -> Role | None:
        """With folds, the final model has seen every patient, so sites count the folds' risks."""
        return "kept" if self.study.folds else None

    @property
    def _sites(self) -> list[str]:
        members = self.aggregator.transport.members
        return [site for site in self.roster if site in members and site not in self.failures]

    @property
    def _counts(self) -> dict[str, SplitCounts]:
        counts = {site: member.named_counts(()) for site, member in self.roster.items()}
        tests_all = self.study.folds or self.study.aim == "evaluation"
        return {s: {"test": c["test"]} for s, c in counts.items()} if tests_all else counts

    def _arrays_in(self, summed: ReplyTotal) -> dict[str, np.ndarray]:
        self.failures |= summed.failures
        if not summed.sites:
            why = some_of(described(summed.failures), 3, " ")
            raise OncofedError(f"The model is trained, but no site could test it. {why}")
        return _as_arrays(summed.sums)

    def _shown(self, column: str, by_name: dict[str, SurvivalScored]) -> dict[str, SurvivalScored]:
        shown = {name: part for name, part in by_name.items() if part.test.c_index is not None}
        if lost := [name for name in by_name if name not in (*shown, OTHER, BLANK)]:
            self.warnings.append(
                f"By {column}, these subgroups have too few events to be scored: {', '.join(lost)}."
            )
        return shown


class FromExactSums(AtRealSites):
    def test(self) -> SurvivalTest:
        rivals = exact_rivals_in(self.study)
        query, by_site = queries.TestRisks(**self._fields, rivals=rivals), {}
        if self.study.secure_aggregation:
            total = self._total_of(query)
        else:
            replies = list(self.aggregator.singles(query, self._sites))
            by_site = {site: _as_arrays(r) for site, r in replies if isinstance(r, Tensors)}
            total = self._arrays_in(add_replies(replies))
        table = LifeTable.of_binned(total["table"], self._horizon)
        overall = scores.scored_from(total, c_index_pooled=table.pooled_c_index())
        subgroups = dict(map(self._subgroups_by, self.study.subgroup))
        return SurvivalTest(
            **overall.given,
            **scores.fields_from_table(table, self._horizon),
            **scores.fields_from_cox(
                self._terms_at, self.covariates if ABLATIONS[0] in rivals else None
            ),
            sites=scores.sites_from(self._counts, by_site),
            rivals=scores.rivals_from(total["pairs"], rivals),
            subgroups={
                column: self._shown(column, {n: scores.scored_from(s) for n, s in parts.items()})
                for column, parts in subgroups.items()
            },
            confounders=list(self._confounders(subgroups, overall.test.c_index or 0)),
        )

    @property
    def _fields(self) -> dict[str, Any]:
        model = {"weights": self.model.weights, "decision": self.model.decision}
        return model | {"accepted": {}, "stored": self._stored}

    def _total_of(self, query: queries.Query) -> dict[str, np.ndarray]:
        return self._arrays_in(self.aggregator.total(query, self._sites))

    def _terms_at(self, coefficients: np.ndarray) -> np.ndarray:
        # Rounded, so that a resumed run asks the same query to the bit.
        rounded = torch.from_numpy(coefficients.round(7))
        return self._total_of(queries.TestHazards(**self._fields, coefficients=rounded))["terms"]

    def _subgroups_by(self, request: str) -> tuple[str, dict[str, scores.Sums]]:
        column, names = listed_subgroups(request)
        total = self._total_of(queries.TestRisksInSubgroups(**self._fields, subgroups=request))
        return column, {n: {key: s[i] for key, s in total.items()} for i, n in enumerate(names)}

    def _confounders(
        self, subgroups: dict[str, dict[str, scores.Sums]], c_index: float
    ) -> Iterator[SurvivalConfounder]:
        """Yields the columns within which the model does much worse."""
        read = {covariate.column for covariate in self.covariates.columns}
        for column, parts in subgroups.items():
            known = [sums for name, sums in parts.items() if name not in (OTHER, BLANK)]
            inside = share_of(scores.total_of(known)["pairs"])
            is_known = inside.value is not None and column not in read
            if is_known and confounders.explains(c_index, 1, inside.value or 0):
                yield SurvivalConfounder(column=column, alone=None, within=inside)


class FromNoisyCounts(AtRealSites):
    def test(self) -> SurvivalTest:
        seed, rivals = self.study.seed, rivals_in(self.study)
        table = noisy.read_table(*self._total_of(queries.CountFollowUp), self._horizon)
        ranks, at_horizon = noisy.read_both_ranks(
            *self._total_of(queries.CountConcordance, rivals=rivals), seed
        )
        sizes = table.patients, table.patients, table.events
        return SurvivalTest(
            **scores.scored(sizes, c_index=ranks.auc(0), auc_at_horizon=at_horizon.auc(0)).given,
            **scores.fields_from_table(table, self._horizon),
            hazard_ratio=table.peto_hazard_ratio(),
            sites=scores.sites_from(self._counts, {}),
            rivals={
                role.removesuffix("-with-noise"): Rival(c_index=ranks.auc(n), gain=ranks.gain(0, n))
                for n, role in enumerate(rivals, start=1)
            },
            subgroups=dict(map(self._subgroups_by, self.study.subgroup)),
        )

    def _subgroups_by(self, request: str) -> tuple[str, dict[str, SurvivalScored]]:
        column, names = listed_subgroups(request)
        total, noise_std = self._total_of(queries.CountSubgroupConcordance, subgroups=request)
        shares = (
            noisy.read_ranks(row, noise_std, self.study.seed).auc(0) for row in total["ranks"]
        )
        by_name = {n: scores.scored(c_index=share) for n, share in zip(names, shares, strict=True)}
        return column, self._shown(column, by_name)

    def _total_of(
        self, kind: type[queries.CountFollowUp], **further: Any
    ) -> tuple[dict[str, np.ndarray], float]:
        """Returns the total, and the standard deviation of its noise."""
        sharing, model = len(self._sites) if self.study.secure_aggregation else 1, self.model
        query = kind(model.weights, sharing, model.decision, COARSE, stored=self._stored, **further)
        total = self._arrays_in(summed := self.aggregator.total(query, self._sites))
        members = [self.roster[site] for site in summed.sites]
        return total, noise_in_total(budget_of(self.study), query.purpose, members, sharing)


def evidence_for(study: Study) -> type[AtRealSites]:
    return FromNoisyCounts if study.epsilon else FromExactSums


def _as_arrays(tensors: Tensors) -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}

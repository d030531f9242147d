"""Scores a model of survival from each image's risk, where one machine holds them all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from oncofed.base.files import write_csv
from oncofed.data.account import SplitCounts
from oncofed.data.columns.subgroups import Subgroups
from oncofed.data.outcome import Outcome
from oncofed.data.records import Image
from oncofed.data.tables.sheet import column_key
from oncofed.metrics.shortcuts import has_some_skill
from oncofed.metrics.survival.concordance import pair_sums, share_of, site_sums, within
from oncofed.metrics.survival.follow_up import FollowUp
from oncofed.metrics.survival.hazard_ratios import hazard_terms
from oncofed.metrics.survival.life_table import LifeTable
from oncofed.models.covariates import Covariates
from oncofed.runs.evaluation import confounders
from oncofed.runs.evaluation.analyses import rows_by_value
from oncofed.runs.evaluation.others import IMAGE_ALONE
from oncofed.runs.predictions import ImagePredictions
from oncofed.runs.results.survival import SurvivalConfounder, SurvivalScored, SurvivalTest
from oncofed.runs.survival import scores
from oncofed.targets.survival import RISK_GROUPS


@dataclass(frozen=True)
class ImageRisks:
    """Test images with one model's risks, and those of the models that it is set against."""

    images: Sequence[Image]
    kept: FollowUp
    rivals: Mapping[str, FollowUp]

    @classmethod
    def of(cls, kept: ImagePredictions, others: Mapping[str, ImagePredictions]) -> "ImageRisks":
        """Pairs the models' rows. A site that could not train alone ranks nobody."""
        kept = kept.in_order()
        ours = FollowUp.of(kept.predictions, np.array([image.time for image in kept.images], float))
        row_of = {(image.site, image.path): row for row, image in enumerate(kept.images)}

        def paired(other: ImagePredictions) -> FollowUp:
            risks, is_high = ours.without_a_model().risks, np.zeros_like(ours.is_high)
            rows = [row_of[image.site, image.path] for image in other.images]
            risks[rows], is_high[rows] = (
                other.predictions.probabilities,
                other.predictions.predicted,
            )
            return replace(ours, risks=risks, is_high=is_high)

        return cls(kept.images, ours, {name: paired(other) for name, other in others.items()})

    def only(self, mask: np.ndarray) -> "ImageRisks":
        images = [self.images[row] for row in np.flatnonzero(mask).tolist()]
        rivals = {name: rival.only(mask) for name, rival in self.rivals.items()}
        return ImageRisks(images, self.kept.only(mask), rivals)

    def write(self, path: Path, rival: str | None = None) -> None:
        """Writes the model's predictions as a table, or else a rival's."""
        model = self.rivals[rival] if rival else self.kept
        header = ["path", "site", "time", "event", "risk", "risk_group", "patient", "group"]
        header += ["fold"] * any(image.fold for image in self.images)
        rows = [
            (
                str(i.path),
                i.site,
                i.time,
                i.label,
                risk,
                RISK_GROUPS[call],
                i.patient_id,
                i.group,
                i.fold,
            )
            for i, risk, call in zip(self.images, model.risks.tolist(), model.is_high, strict=True)
        ]
        write_csv(path, header, [row[: len(header)] for row in sorted(rows)])


def scored_test(
    risks: ImageRisks,
    counts: Mapping[str, SplitCounts],
    outcome: Outcome,
    covariates: Covariates,
    subgroups: Sequence[Subgroups],
) -> SurvivalTest:
    kept, horizon = risks.kept, outcome.horizon
    at_sites = {site: kept.sites == site for site in counts}
    by_site = {
        site: site_sums([model.only(rows) for model in (kept, *risks.rivals.values())], horizon)
        for site, rows in at_sites.items()
    }
    total, of_image = scores.total_of(list(by_site.values())), risks.rivals.get(IMAGE_ALONE)
    inputs = _inputs_of(risks.images, covariates)

    def terms_at(coefficients: np.ndarray) -> np.ndarray:
        parts = (
            (kept.only(r), of_image and of_image.only(r), inputs[r]) for r in at_sites.values()
        )
        return np.sum([hazard_terms(*part, coefficients) for part in parts], axis=0)

    return SurvivalTest(
        **scores.scored_from(total, c_index_pooled=share_of(pair_sums([kept]))).given,
        **scores.fields_from_table(LifeTable.of(kept.by_patient()[0], scores.N_BANDS), horizon),
        **scores.fields_from_cox(terms_at, covariates if of_image else None),
        sites=scores.sites_from(counts, by_site),
        rivals=scores.rivals_from(total["pairs"], list(risks.rivals)),
        subgroups={
            column.column: {
                value: within_sites(kept.only(rows), horizon)
                for value, rows in rows_by_value(column, risks.images).items()
            }
            for column in subgroups
        },
        confounders=_confounders(risks, total["pairs"], outcome, covariates),
    )


def within_sites(follow_up: FollowUp, horizon: float) -> SurvivalScored:
    parts = [follow_up.only(follow_up.sites == site) for site in np.unique(follow_up.sites)]
    return scores.scored_from(
        scores.total_of([site_sums([part], horizon) for part in parts or [follow_up]])
    )


def event_rates(values: np.ndarray, times: np.ndarray, events: np.ndarray, n: int) -> np.ndarray:
    """Returns the events in a unit of time for each of n values, as if each had one more event."""
    time_to_one = times.sum() / max(events.sum(), 1) or 1
    return (np.bincount(values, events, n) + 1) / (np.bincount(values, times, n) + time_to_one)


def _inputs_of(images: Sequence[Image], covariates: Covariates) -> np.ndarray:
    values = np.array([image.covariates for image in images], np.float32)
    values = values.reshape(len(images), len(covariates.columns))
    device = covariates.mean.device if covariates.columns else "cpu"
    return covariates(torch.from_numpy(values).to(device)).cpu().double().numpy()


def _confounders(
    risks: ImageRisks, pairs: np.ndarray, outcome: Outcome, covariates: Covariates
) -> list[SurvivalConfounder]:
    """Tries each column of the tables, but for what the model itself reads."""
    kept, c_index, found = risks.kept, share_of(pairs).value, []
    if c_index is None or not has_some_skill(c_index):
        return []
    known = {
        *map(column_key, (outcome.name, outcome.time, *(c.column for c in covariates.columns)))
    }
    sites = np.unique(kept.sites, return_inverse=True)[1]
    for column, values in confounders.columns_of_few_values(risks.images):
        n_values = values.max() + 1
        is_an_id = len(values) < confounders.FEWEST_A_VALUE * n_values
        if is_an_id or column_key(column) in known:
            continue
        rates = event_rates(values, kept.times, kept.events, n_values)
        alone = share_of(within(sites, [replace(kept, risks=rates[values])])).value or 0.5
        alike = within(sites * n_values + values, [kept])
        if alike[0, 1] > confounders.LEAST_PAIRS * pairs[0, 1]:
            inside = share_of(alike)
            if confounders.explains(c_index, alone, inside.value or 0):
                found.append(SurvivalConfounder(column=column, alone=alone, within=inside))
    return sorted(found, key=lambda one: one.within.value or 0)[: confounders.MOST_SHOWN]

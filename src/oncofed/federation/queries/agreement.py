"""The queries by which a site checks its data against the other sites', and tells only its verdict.

`metrics/agreement.py` has the test.

A site that adds only its share of the noise cannot take its own term out of the total, since that
term is not private by itself. So its checks are weaker. Sites share no noise in an inspection.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oncofed.algorithms.heads.contract import nearest_centroid
from oncofed.algorithms.heads.private_head import are_unlike
from oncofed.base.events import log
from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.examples import Examples
from oncofed.data.slides.kinds import is_foreign
from oncofed.federation.layouts import Layout, RunContext, doubles, integers, layout_of
from oncofed.federation.queries.contract import OF_THE_HEAD, ApprovedStudy, Noised, Notice, Query
from oncofed.federation.queries.head import FeatureQuery, other_sites
from oncofed.federation.queries.inputs import SumTiles, mean_and_deviation
from oncofed.federation.queries.private_folds import WithSolution
from oncofed.federation.queries.private_head import SumDirections, sent_by, weighted_inputs
from oncofed.federation.site.site import Site
from oncofed.metrics import agreement
from oncofed.metrics.agreement import VERDICTS, Verdict
from oncofed.metrics.balance import Balance
from oncofed.privacy.budget import Purpose, patient_weights

_IN_REVIEW = "whether this site's labels and features agree with the other sites'"
_MOST_SITES = 10_000
_CLEAR_OF_NOISE = 2.5  # standard deviations


class _VerdictQuery(Query):
    serves = OF_THE_HEAD
    is_summed = False
    is_lasting = True
    is_answered_once = True

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return study.aim is not None

    def examples(self, site: Site) -> Examples:
        return site.training_images

    def layout(self, run: RunContext) -> Layout:
        return integers(verdict=())

    def is_plausible(self, reply: Tensors) -> bool:
        return int(reply["verdict"]) in range(len(VERDICTS))

    @staticmethod
    def reply(verdict: Verdict) -> Tensors:
        return Tensors({"verdict": torch.tensor(VERDICTS.index(verdict))})


@dataclass(frozen=True)
class CompareTiles(_VerdictQuery):
    """Asks whether the site's features seem to be of another encoder than the other sites'."""

    notice = Notice(
        when="Round 0, with slides",
        parts="verdict",
        meaning="Whether the site's features seem to be of another encoder than the others'. The "
        "site receives the total of `SumTiles`, and takes its own term out.",
    )
    is_of_survival = None
    is_of_slides = True

    total: Tensors

    def is_well_formed(self, site: Site) -> bool:
        return bool(site.signature.bags)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        rest = self.total - (sums := SumTiles().compute(site, examples))
        if not 0 < sums["counts"] <= rest["counts"]:  # the rest are too few to judge it by
            return self.reply("unclear")
        here, elsewhere = ([part.numpy() for part in mean_and_deviation(s)] for s in (sums, rest))
        is_unlike = is_foreign(here[0], *elsewhere) or agreement.lacks_the_pattern(here, elsewhere)
        return self.reply("foreign" if is_unlike else "agrees")


@dataclass(frozen=True)
class CompareLabels(_VerdictQuery, FeatureQuery):
    """Asks whether a head of the other sites ranks this site's classes the right way round."""

    notice = Notice(
        when="Round 0",
        parts="verdict",
        meaning="Whether the site's labels agree with the others', run against them, or are too "
        "few to tell. The site receives the total of each class's sums, takes its own term out, "
        "and tries the others' head on its training images.",
        in_review=_IN_REVIEW,
    )

    balance: Balance
    counts: Tensor  # (sites, classes), of the images in the total
    total: Tensor  # of the solver's `class_term`

    def compute(self, site: Site, examples: Examples) -> Tensors:
        solver, batches = site.signature.head_solver, list(self.features(site, examples))
        counts, sums = solver.class_sums(batches, self.width)
        others, terms = other_sites(self.counts, counts), Tensors({"counts": counts, "sums": sums})
        means = solver.means_without(terms, others, self.total, self.balance)
        if means is None or not batches:
            return self.reply("unclear")
        shared = np.flatnonzero(counts.numpy() * others.sum(axis=0)).tolist()
        inputs, n_sites = torch.cat([rows for _, rows in batches]).double(), len(self.counts)
        logits = nearest_centroid(means, inputs).numpy()
        return self.reply(
            agreement.verdict_of_logits(logits, examples.labels, examples.groups, shared, n_sites)
        )


@dataclass(frozen=True)
class CompareWithNoise(_VerdictQuery, WithSolution, Noised):
    """Asks for both verdicts under ε. They are made of a few counts, to which noise is added."""

    notice = Notice(
        when="Round 0",
        parts="verdict",
        meaning="Whether the site's labels and features agree with the others'. It judges that "
        "from a few noisy counts of its training patients, and adds all of that noise itself.",
        in_review=_IN_REVIEW,
    )
    is_of_survival = None

    solution: Tensors
    directions: Tensors  # the total of `SumDirections`
    noise_std: float  # in that total
    n_sites: int

    @property
    def purpose(self) -> Purpose:
        return "agreement"

    def is_well_formed(self, site: Site) -> bool:
        if not (super().is_well_formed(site) and self.has_a_solution_for(site)):
            return False
        width = self.solution["shrinkage_axes"].shape[1]
        expected = doubles(counts=(site.signature.outputs,), directions=(width,))
        return 1 < self.n_sites <= _MOST_SITES and layout_of(self.directions) == expected

    def compute(self, site: Site, examples: Examples) -> Tensors:
        heads = self.heads_at(site)
        score = heads.without_the_site if heads.has_whole_noise else heads.without_each_patient
        weights, is_unlike = patient_weights(examples.groups), self._are_unlike(site, examples)
        logits, labels = np.nan_to_num(score(examples)), examples.labels
        with suppress(Exception):  # which would tell of the patients, without noise
            self._warn_the_site(logits, examples)
        leads = agreement.leads(logits, labels, weights * ~is_unlike)
        return from_numpy(leads=leads, unlike=weights @ is_unlike)

    def after_noise(self, site: Site, noisy: Tensors) -> Tensors:
        counts, budget = site.reported_counts()[0], self.noise_at(site).budget
        noise_std = budget.noise_std(self.purpose)
        doubt = np.hypot(noise_std, budget.noise_std("counts") * len(counts) ** 0.5 / 2)
        majority = counts.sum() / 2 + _CLEAR_OF_NOISE * doubt
        if site.signature.bags and noisy.number("unlike") > majority:
            return self.reply("foreign")
        z_scores = agreement.z_scores_of_leads(noisy["leads"].numpy(), counts, noise_std)
        return self.reply(agreement.verdict_of(z_scores, self.n_sites))

    def _warn_the_site(self, logits: np.ndarray, examples: Examples) -> None:
        labels, present = examples.labels, np.unique(examples.labels).tolist()
        exact = agreement.verdict_of_logits(logits, labels, examples.groups, present, self.n_sites)
        for alarm in agreement.alarms_of({"this site": exact}):
            log.warning(f"{alarm} The noise may hide that from the coordinator, so tell them.")

    def _are_unlike(self, site: Site, examples: Examples) -> np.ndarray:
        """Says of each slide whether it seems to be of another encoder than the other sites'."""
        total, variance = self.directions, self.noise_std * self.noise_std
        if not (site.signature.bags and examples):  # single images all pass the study's encoder
            return np.zeros(len(examples), bool)
        share = min(
            site.reported_counts()[0].sum() / float(self.solution["counts"].sum().clamp(min=1)), 1
        )
        if (sent := sent_by(site, SumDirections)) and sent.number("n_sharing_sites") == 1:
            total, share = total - sent.only(total), 0
            variance -= self.noise_at(site).budget.noise_std("directions") ** 2
        rows = torch.cat([inputs for *_, inputs in weighted_inputs(site, examples)])
        return are_unlike(
            rows[:, : len(total["directions"])], total, variance, float(share)
        ).numpy()

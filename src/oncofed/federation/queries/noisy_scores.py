"""The queries that validate and test a private study's model, by a few noisy counts."""

from dataclasses import dataclass, field

import numpy as np

from oncofed.base.seeds import derive
from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.columns.subgroups import subgroup_indices
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.model_roles import ABLATIONS, Role
from oncofed.federation.queries.contract import OF_THE_TEST, ApprovedStudy, Noised, Notice
from oncofed.federation.queries.subgroups import OfSubgroups
from oncofed.federation.site.site import Site
from oncofed.metrics import noisy
from oncofed.metrics.decision import Decision
from oncofed.metrics.noisy_ranks import ranks
from oncofed.metrics.scores import Predictions
from oncofed.privacy.budget import Purpose, patient_weights
from oncofed.targets import target_for
from oncofed.training import outputs


@dataclass(frozen=True)
class _ScoreCounts(Noised):
    needs_every_site = False
    is_lasting = True

    decision: Decision
    bins: int

    @property
    def purpose(self) -> Purpose:
        return "validation"

    def is_well_formed(self, site: Site) -> bool:
        lengths = {len(self.decision.shifts), len(self.decision.thresholds)}
        return (
            super().is_well_formed(site)
            and lengths == {len(site.signature.classes)}
            and self.bins in (noisy.COARSE, noisy.FINE)
        )

    def predictions(self, site: Site, examples: Examples) -> Predictions:
        learner = site.learner
        learner.load(self.weights)
        has_initial_encoder = learner.has_frozen_encoder or not self.noise_at(site).budget.rounds
        key = learner.identity if has_initial_encoder else None
        logits = outputs.logits(learner.model, examples, learner.advance, key)
        decision = site.signature.target.decided(self.decision)
        return noisy.predictions_of(logits, examples.labels, examples.groups, decision)

    def counted(self, site: Site, examples: Examples) -> Predictions:
        """Returns the predictions that are counted."""
        return self.predictions(site, examples)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        predictions = self.counted(site, examples)
        weights = patient_weights(predictions.groups)
        return from_numpy(**noisy.counted(predictions, weights, self.decision, self.bins))

    def layout(self, run: RunContext) -> Layout:
        return doubles(**noisy.shapes_of(run.signature.outputs, self.bins))


@dataclass(frozen=True)
class CountScores(_ScoreCounts):
    """Asks for a coarse histogram of the validation patients' scores, to choose a threshold."""

    notice = Notice(
        when="After training, unless classes are named or there are folds",
        parts="histograms",
        meaning="For each class, how many validation patients have a score in each of 8 or 16 "
        "ranges",
        in_review="histograms of the model's outputs on the validation images",
    )

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return target_for(study.classes).has_threshold and not study.folds

    def examples(self, site: Site) -> Examples:
        return site.disclosed["validation"]


@dataclass(frozen=True)
class CountTestScores(_ScoreCounts):
    """Asks for a coarse histogram of the test patients' scores."""

    notice = Notice(
        when="At the end",
        parts="histograms confusion",
        meaning="The same of the test patients; for three classes or more, also how often each was "
        "called each other",
        in_review="histograms, and counts of right and wrong calls, on the test images",
    )
    family = "test"
    serves = OF_THE_TEST

    # Predictions that the site has kept, to be counted in the place of the model's.
    stored: Role | None = field(default=None, kw_only=True)

    @property
    def purpose(self) -> Purpose:
        return "scores"

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return self.is_part_of(study) and self.stored == ("kept" if study.folds else None)

    @property
    def roles(self) -> tuple[Role, ...]:
        """The kept predictions that it reads."""
        return (self.stored,) if self.stored else ()

    def is_well_formed(self, site: Site) -> bool:
        """Looks for those first. Reading them would fail only if there are test patients."""
        return super().is_well_formed(site) and all(site.stored.knows(role) for role in self.roles)

    def examples(self, site: Site) -> Examples:
        return site.disclosed["test"]

    def predictions(self, site: Site, examples: Examples) -> Predictions:
        if self.stored:
            return site.stored.read(self.stored, examples)
        return super().predictions(site, examples)


@dataclass(frozen=True)
class CountSubgroupScores(OfSubgroups, CountTestScores):
    """Asks for the counts of `CountTestScores` in each subgroup of one column."""

    notice = Notice(
        when="At the end, with subgroups",
        parts="histograms confusion",
        meaning="The same in each subgroup of one allowed column",
        in_review="the same for each of the subgroups above",
    )

    @property
    def name(self) -> str:
        return f"{super().name}-{derive(0, self.subgroups):x}"

    @property
    def purpose(self) -> Purpose:
        return "subgroups"

    def masks(self, examples: Examples) -> list[np.ndarray]:
        """Returns which examples are in each subgroup."""
        # One image at a time, so that no patient's cells bear on how another's are read.
        places = np.array([subgroup_indices([i], self.subgroups)[0] for i in examples.images], int)
        return [places == place for place in range(len(self.part_names))]

    def compute(self, site: Site, examples: Examples) -> Tensors:
        predictions, weights = self.predictions(site, examples), patient_weights(examples.groups)
        parts = (
            noisy.counted(predictions, weights * mask, self.decision, self.bins)
            for mask in self.masks(examples)
        )
        return Tensors.stack([from_numpy(**part) for part in parts])

    def layout(self, run: RunContext) -> Layout:
        n_subgroups = len(self.part_names)
        return {
            n: ((n_subgroups, *shape), kind) for n, (shape, kind) in super().layout(run).items()
        }


@dataclass(frozen=True)
class CountRanks(CountTestScores):
    """Asks how well the model ranks pairs of the site's test patients, and how well others do."""

    notice = Notice(
        when="At the end, with baselines or `--folds sites`",
        parts="ranks",
        meaning="How many pairs of test patients differ in class; and for each of up to three "
        "models, the correctly ranked pairs minus the wrongly ranked ones",
        in_review="how well the model ranks this site's test patients, and how well a model of "
        "this site alone or of all sites does",
    )

    @property
    def purpose(self) -> Purpose:
        return "ranks"

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return bool(rivals_in(study))

    rivals: tuple[Role, ...]

    @property
    def roles(self) -> tuple[Role, ...]:
        return *super().roles, *self.rivals

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return super().is_in_scope(study) and self.rivals == rivals_in(study)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        rivals = (site.stored.read(role, examples) for role in self.rivals)
        models = [self.predictions(site, examples), *rivals]
        return from_numpy(ranks=ranks(models, patient_weights(examples.groups)))

    def layout(self, run: RunContext) -> Layout:
        return doubles(ranks=(2 + len(self.rivals),))


def rivals_in(study: ApprovedStudy) -> tuple[Role, ...]:
    """Returns the predictions that a private study sets its own against."""
    wanted: dict[Role, bool] = {"seen": study.leaves_sites_out, "alone-with-noise": study.baselines}
    has_ablations = bool(study.covariate) and study.aim != "evaluation"
    wanted |= dict.fromkeys(ABLATIONS, study.is_of_survival and has_ablations)
    return tuple(role for role, is_wanted in wanted.items() if is_wanted)

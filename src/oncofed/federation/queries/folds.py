"""The queries of an exact cross-validation at real sites. Each fold is trained as any run is."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.examples import Examples
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.model_roles import Role
from oncofed.federation.queries.bounds import MOST, are_bounded
from oncofed.federation.queries.contract import ApprovedStudy, Notice, Query, WithWeights
from oncofed.federation.queries.head import FeatureQuery, other_sites
from oncofed.federation.queries.testing import TestInParts, is_stored_in
from oncofed.federation.site.site import Site
from oncofed.federation.site.state import Accepted
from oncofed.metrics import sums
from oncofed.metrics.balance import Balance
from oncofed.metrics.decision import Decision
from oncofed.models.names import as_head
from oncofed.privacy.settings import ProtectionKind


@dataclass(frozen=True)
class Deal(Query):
    """Has the site deal its patients to the folds. Sites are asked in turn, as for `Enrol`."""

    notice = Notice(
        when="First, with folds",
        parts="remainders",
        meaning="For each class, the remainder after dealing its patients to the folds. Each fold "
        "then has the replies below, up to `Validate`.",
        in_review="the number of each class in each fold. Each fold is then trained as the model "
        "is, and sends the same",
    )
    is_of_survival = None
    is_summed = False
    is_lasting = True

    remainders: Tensor  # as `data/splits/at_site.py` lays them out

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return bool(study.folds)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        return from_numpy(remainders=site.fold_remainders)

    def layout(self, run: RunContext) -> Layout:
        return doubles(remainders=tuple(self.remainders.shape))

    def is_plausible(self, reply: Tensors) -> bool:
        return are_bounded(reply["remainders"], limit=MOST)


@dataclass(frozen=True)
class KeepPredictions(WithWeights):
    """Has the site predict a fold's test images with that fold's model, and keep the result."""

    notice = Notice(
        when="After each fold",
        parts="",
        meaning="Nothing: the site keeps its predictions of that fold, for `Test` to add up",
    )
    is_summed = False
    is_journalled = False

    accepted: Accepted
    decision: Decision
    role: Role
    unit_threshold: float

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return bool(study.folds)

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return (
            self.is_part_of(study) and "alone" not in self.role and is_stored_in(study, self.role)
        )

    def is_well_formed(self, site: Site) -> bool:
        return bool(site.stored.fit)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        tested, model = site.images["test"], (self.weights, self.accepted, self.decision)
        predictions = site.predict(tested, *model, personal=self.role == "personal")
        site.stored.keep(self.role, tested.images, predictions, self.unit_threshold)
        return Tensors()


@dataclass(frozen=True)
class KeepLeftOut(FeatureQuery):
    """Has the site take its terms out of the head's totals, and predict with what is left."""

    notice = Notice(
        when="Under masks, with `--folds sites`",
        parts="",
        meaning="Nothing: the site receives the head's totals, solves the head of all the other "
        "sites, and keeps that head's predictions, for `Test` to add up",
    )
    answered_under = ProtectionKind.MASKED
    serves = ("training",)
    is_summed = False
    is_lasting = True

    balance: Balance
    counts: Tensor  # (sites, classes), of the images in the totals
    totals: Tensors  # as `HeadSolver.fit_without` takes them

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return study.leaves_sites_out

    def examples(self, site: Site) -> Examples:
        return site.training_images if site.may_train else site.no_images

    def compute(self, site: Site, examples: Examples) -> Tensors:
        signature, solver = site.signature, site.signature.head_solver
        moments = solver.moments(self.features(site, examples), self.width)
        others = other_sites(self.counts, moments["counts"])
        if not (fit := solver.fit_without(moments, others, self.totals, self.balance)):
            raise RefusalError(Code.BAD_MESSAGE, "its terms cannot be taken out of the totals")
        # Any choice on validation would rest on this site's patients too.
        heads = fit.heads(signature.ridge_penalties(site.settings.head_strength)[:1])
        decision, _ = signature.target.no_validation().decision(
            site.settings, others.sum(axis=0), is_prior_free=True
        )
        tested = site.images["test"]
        weights = self.weights | as_head(heads.weights[0], heads.biases[0])
        predictions = site.predict(tested, weights, {}, decision)
        site.stored.keep("kept", tested.images, predictions, decision.threshold)
        return Tensors()


@dataclass(frozen=True)
class TestFolds(TestInParts):
    """Asks for the sums of `Test` in each fold."""

    notice = Notice(
        when="At the end, with folds by patient",
        parts="histogram patients cells losses coarse confusion entropy",
        meaning="As `Test`, in each fold",
        in_review="the same for each fold",
    )

    folds: int

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return isinstance(study.folds, int)

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return super().is_in_scope(study) and self.folds == study.folds

    @property
    def part_names(self) -> list[str]:
        return [str(fold) for fold in range(1, self.folds + 1)]

    def places(self, examples: Examples) -> np.ndarray:
        return np.array([image.fold - 1 for image in examples.images], int)

    def stacked(self, parts: list[sums.Sums]) -> sums.Sums:
        """Keeps the fine histograms, since a patient's fold says nothing of the patient."""
        return sums.stacked(parts) | {"histogram": np.stack([p["histogram"] for p in parts])}

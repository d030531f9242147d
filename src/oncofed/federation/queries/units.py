"""The queries that score units, such as breasts or exams, and that choose their threshold."""

from dataclasses import dataclass

import numpy as np

from oncofed.base.grouping import gather
from oncofed.base.seeds import derive
from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.columns.units import units_of
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles
from oncofed.federation.queries.bounds import are_counts
from oncofed.federation.queries.contract import ApprovedStudy, Notice, WithWeights
from oncofed.federation.queries.noisy_scores import CountTestScores
from oncofed.federation.queries.testing import Test
from oncofed.federation.site.site import Site
from oncofed.federation.site.state import Accepted
from oncofed.metrics import sums
from oncofed.metrics.decision import Decision
from oncofed.metrics.histogram import BINS, histogram
from oncofed.metrics.scores import Predictions, logits_in
from oncofed.privacy.budget import Purpose
from oncofed.privacy.microaggregation import microaggregated
from oncofed.targets.units import by_unit


@dataclass(frozen=True)
class UnitRequest:
    """Which images make a unit, and how it is called."""

    columns: tuple[str, ...]
    pooling: str
    threshold: float | None  # None for named classes, whose images vote

    def is_that_of(self, study: ApprovedStudy) -> bool:
        return bool(study.unit) and (self.columns, self.pooling) == (study.unit, study.unit_pooling)

    def pooled(
        self,
        site: Site,
        examples: Examples,
        by_image: Predictions,
        of_folds: np.ndarray | None = None,
    ) -> Predictions:
        """Returns the units' predictions, without a class that too few patients have.

        of_folds: each image's own threshold, in the place of the request's.
        """
        units = units_of(examples.images, self.columns, required=False).rows
        thresholds = self.threshold if of_folds is None or self.threshold is None else of_folds
        pooled = by_unit(by_image, units, self.pooling, thresholds)
        labels = range(site.signature.outputs)
        patients = np.array([len(np.unique(pooled.groups[pooled.labels == n])) for n in labels])
        return pooled.only(patients[pooled.labels] >= site.disclosure.minimum)


@dataclass(frozen=True)
class ValidateUnits(WithWeights):
    """Asks for a histogram of the validation units' logits, to choose their threshold."""

    notice = Notice(
        when="After training, with units",
        parts="histogram",
        meaning="As the histogram of `Validate`, for the units that an allowed column defines",
        in_review="a histogram of the model's outputs on the validation units",
    )
    is_lasting = True

    accepted: Accepted
    decision: Decision
    units: UnitRequest

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return bool(study.unit) and not study.classes

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return self.is_part_of(study) and self.units.is_that_of(study)

    def examples(self, site: Site) -> Examples:
        return site.disclosed["validation"]

    def compute(self, site: Site, examples: Examples) -> Tensors:
        by_image = site.predict(examples, self.weights, self.accepted, self.decision)
        units = self.units.pooled(site, examples, by_image)
        logits, minimum = logits_in(units.probabilities), site.disclosure.minimum
        pooled = microaggregated(logits, units.labels, units.groups, minimum)
        return from_numpy(histogram=histogram(pooled, units.labels))

    def layout(self, run: RunContext) -> Layout:
        return doubles(histogram=(2, BINS))

    def is_plausible(self, reply: Tensors) -> bool:
        return are_counts(reply["histogram"])


@dataclass(frozen=True)
class TestUnits(Test):
    """Asks for the sums of `Test` over units."""

    notice = Notice(
        when="At the end, with units",
        parts="histogram patients cells losses coarse confusion entropy",
        meaning="As `Test`, for the units that an allowed column defines",
        in_review="such histograms and counts for the units above",
    )

    units: UnitRequest

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return bool(study.unit)

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return super().is_in_scope(study) and self.units.is_that_of(study)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        of_folds = site.stored.unit_thresholds(self.stored, examples) if self.stored else None
        units = self.units.pooled(site, examples, self.predictions(site, examples), of_folds)
        seed = derive(site.settings.seed, examples.identity, self.name)
        return from_numpy(**sums.add_up(units, self.edges.numpy(), seed))

    def layout(self, run: RunContext) -> Layout:
        return doubles(**{name: array.shape for name, array in self._zeros(run).items()})


@dataclass(frozen=True)
class CountUnitScores(CountTestScores):
    """Asks for the counts of `CountTestScores` over units, at the images' own threshold."""

    notice = Notice(
        when="At the end, with units",
        parts="histograms confusion",
        meaning="The same for the units that an allowed column defines. A patient's units "
        "together count as one.",
        in_review="the same for the units above",
    )

    units: UnitRequest

    @property
    def purpose(self) -> Purpose:
        return "units"

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return bool(study.unit)

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return super().is_in_scope(study) and self.units.is_that_of(study)

    def counted(self, site: Site, examples: Examples) -> Predictions:
        """Forms each patient's units apart from the others', even where images lack an ID."""
        units = []
        for rows in gather(range(len(examples)), examples.groups.__getitem__).values():
            found = units_of(
                [examples.images[row] for row in rows], self.units.columns, required=False
            )
            units += [[rows[place] for place in unit] for unit in found.rows]
        threshold = self.decision.threshold if site.signature.target.has_threshold else None
        return by_unit(self.predictions(site, examples), units, self.units.pooling, threshold)

"""The queries for single images' predictions, which only a simulated site answers."""

from dataclasses import dataclass

from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.examples import Examples
from oncofed.federation.layouts import RunContext
from oncofed.federation.queries.contract import Notice
from oncofed.federation.queries.testing import QueryOfTestImages
from oncofed.federation.site.site import Site
from oncofed.privacy.settings import ProtectionKind


@dataclass(frozen=True)
class Predict(QueryOfTestImages):
    """Asks for each test image's prediction."""

    notice = Notice(
        when="Never",
        parts="",
        meaning="The site refuses. Only a simulation gives single images' predictions.",
    )
    answered_under = ProtectionKind(0)
    is_summed = False

    def is_answered_at(self, site: Site) -> bool:
        return site.disclosure.predictions

    def examples(self, site: Site) -> Examples:
        """Returns all test images, since a simulation's tables list even the withheld ones."""
        return site.images["test"]

    def compute(self, site: Site, examples: Examples) -> Tensors:
        predictions = self.predictions(site, examples)
        return from_numpy(
            labels=predictions.labels,
            probabilities=predictions.probabilities,
            predicted=predictions.predicted,
            groups=predictions.groups,
        )

    def fits(self, reply: Tensors, run: RunContext) -> bool:
        """Accepts any reply, since it never leaves the process and its lengths vary by site."""
        return True


@dataclass(frozen=True)
class PredictPersonal(Predict):
    """Asks for each test image's prediction under the site's personal head."""

    notice = Notice(
        when="Never",
        parts="",
        meaning="The same, under the site's own version of the model",
    )
    is_personal = True

"""What the results of any one model hold, whatever it predicts."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from oncofed.base.formats import Record
from oncofed.data.records import Split
from oncofed.metrics.records import Measured
from oncofed.runs.results.common import CommonResults


class CohortPart(Record):
    """One site's images in one split."""

    site: str
    split: Split
    patients: int = Field(description="Each joined with any copies of their images.")
    values: dict[str, dict[str, int]] = Field(description="Images, by column and subgroup.")


class Privacy(Record):
    """The guarantee of differential privacy that one model was made under."""

    epsilon: float = Field(
        description="Spent. With shared noise, it allows for one colluding site."
    )
    delta: float
    unit: Literal["patient", "image"] = Field(description="An image, where IDs were lacking.")
    shared_noise: bool
    epsilon_alone: float = Field(description="If all other sites collude with the coordinator.")
    simulated: bool = Field(description="Its noise then came from the seed, and protects nobody.")


def score_rows(
    together: Mapping[str, Measured], by_site: Mapping[str, Mapping[str, Measured]]
) -> list[dict[str, Any]]:
    """Returns a table's rows: each score that is defined, of all sites together and of each."""
    return [
        {"score": name, "site": site, **scores[name].cells}
        for name in together
        for site, scores in [("all sites", together), *by_site.items()]
        if name in scores and scores[name].value is not None
    ]


class OneModel(CommonResults):
    cohort: list[CohortPart] = Field([])
    privacy: Privacy | None = Field(None, description="Under --epsilon.")
    features_summed: int = Field(
        1, description="How many neighbouring features make one input of the shared head."
    )

    @property
    def is_from_sums(self) -> bool:
        """Whether the scores are of real sites, which disclose no single image's prediction."""
        raise NotImplementedError

    @property
    def is_a_rehearsal(self) -> bool:
        """Whether real sites' protocol ran on one machine. No real coordinator has their data."""
        return self.is_from_sums and bool(self.settings.get("data"))

    @property
    def has_noisy_scores(self) -> bool:
        """Whether every count and score is of patients, and has noise."""
        return self.is_from_sums and self.privacy is not None

    @property
    def scores_each_site(self) -> bool:
        return not (self.is_from_sums and (self.privacy or self.settings.get("secure_aggregation")))

    @property
    def is_cross_validated(self) -> bool:
        """Whether every image is scored, each by a model that did not see it."""
        return bool(self.settings.get("folds") and not self.settings.get("fold"))

    @property
    def leaves_sites_out(self) -> bool:
        return self.is_cross_validated and isinstance(self.settings["folds"], str)

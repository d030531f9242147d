"""No noise and no masks: the coordinator sees each site's own, exact numbers."""

from collections.abc import Collection

from oncofed.data.records import Split
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.cox import CoxCoordinator
from oncofed.federation.coordinator.roster import Roster, from_all
from oncofed.federation.coordinator.rounds import Coordinator
from oncofed.federation.site.disclosure import Disclosure, SplitImages
from oncofed.runs.evaluation.evidence.sums import FromSums
from oncofed.runs.protections.contract import Protection, Randomness


class Exact(Protection):
    """The protection of a study with neither noise nor masks: only small classes are withheld."""

    shows_each_site = True

    def disclosure(
        self,
        images: SplitImages,
        n_classes: int,
        randomness: Randomness,
        left_out: Collection[tuple[Split, int]] = (),
    ) -> Disclosure:
        minimum, by_events = self.study.min_class_images, self.study.is_of_survival
        return Disclosure(minimum, left_out=left_out, goes_by_events=by_events)

    def coordinator(self, aggregator: Aggregator, roster: Roster) -> Coordinator:
        is_adjusted, is_whole = self.study.loss == "adjusted", not self.study.fold
        kind = CoxCoordinator if self.study.is_of_survival else Coordinator
        return kind(aggregator, roster, adjusted_loss=is_adjusted, checks_agreement=is_whole)

    def with_appearances(self, roster: Roster, aggregator: Aggregator) -> Roster:
        replies = from_all(aggregator, queries.DescribeAppearance(), list(roster))
        return {
            site: member.with_appearance(reply["appearance"])
            for (site, member), reply in zip(roster.items(), replies, strict=True)
        }

    def evidence(self, aggregator: Aggregator, roster: Roster) -> FromSums:
        return FromSums(aggregator, roster)

    @property
    def summary(self) -> str:
        return (
            "It is exact, so nothing bounds what it shows of a patient. It has no secure "
            "aggregation."
        )

    @property
    def noise_for_officer(self) -> str:
        return (
            "NONE. This study is exact. A coordinator who has a person's image can tell whether "
            "that person is a patient here, and with what diagnosis. In trials that worked for "
            "every patient. From several sums it can rebuild the numbers that describe a patient's "
            "image. Whoever gets the model can learn some of this too. Approve it only if you "
            "would trust the coordinator with your list of patients and diagnoses."
        )

    def masks_for_officer(self, n_sites: int) -> str:
        return "No. The coordinator sees this site's own numbers."

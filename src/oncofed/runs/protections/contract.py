"""What a protection is: all that depends on whether a study has noise, and whether it has masks.

Each query says under which protections it is answered, and `study/conflicts.py` lists the settings
that each protection rules out.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar

from oncofed.base.tensors import Tensors
from oncofed.data.account import DataAccount
from oncofed.data.records import Split
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.coordinator.rounds import Coordinator
from oncofed.federation.site.disclosure import Disclosure, SplitImages
from oncofed.federation.site.site import Site
from oncofed.privacy.keystream import Keystream
from oncofed.runs.evaluation.evidence.sums import FromSums
from oncofed.runs.results.model import FurtherScores
from oncofed.study.schema import Study
from oncofed.targets.contract import Target


@dataclass(frozen=True)
class Randomness:
    """Where a site's noise comes from: the seed in a simulation, and a secret at a real site."""

    source: Callable[[str], Keystream]  # for a purpose
    # Makes a draw, or returns the one that the site made before. A second would cost privacy.
    once: Callable[[Callable[[], Tensors]], Tensors] = lambda draw: draw()


@dataclass(frozen=True)
class Protection(ABC):
    """How one study protects its patients: at the sites, at the coordinator, and in words."""

    study: Study

    site_type: ClassVar[type[Site]] = Site
    simulated_aggregator: ClassVar[type[Aggregator]] = Aggregator
    passes_for_the_head: ClassVar[int] = 1  # over the training images' features
    enrols_in_turn: ClassVar[bool] = True  # so that real sites' splits make up for each other
    shows_each_site: ClassVar[bool] = False  # the coordinator may see a real site's own scores

    # At a site

    @abstractmethod
    def disclosure(
        self,
        images: SplitImages,
        n_classes: int,
        randomness: Randomness,
        left_out: Collection[tuple[Split, int]] = (),
    ) -> Disclosure:
        """Settles what a site lets out. left_out: as the coordinator asks."""

    # At the coordinator

    @abstractmethod
    def coordinator(self, aggregator: Aggregator, roster: Roster) -> Coordinator:
        """Returns the loop that trains under this protection."""

    def with_terms(self, roster: Roster, terms: Mapping[str, Tensors]) -> Roster:
        """Settles a real run's roster, given each site's reply to `Propose`."""
        return roster

    def with_appearances(self, roster: Roster, aggregator: Aggregator) -> Roster:
        """Adds what the sites may tell of how their images look."""
        return roster

    def check_sample_size(self, roster: Roster, target: Target) -> None:  # noqa: B027
        """Stops a real study whose patients are too few for this protection."""

    @abstractmethod
    def evidence(self, aggregator: Aggregator, roster: Roster) -> FromSums:
        """Returns what scores a model on real sites."""

    def real_account(self, account: DataAccount, roster: Roster) -> DataAccount:
        """Amends the account of real sites' data, where their counts are not what it expects."""
        return account

    def guarantee(
        self, account: DataAccount, roster: Roster, *, is_simulated: bool
    ) -> tuple[FurtherScores, list[str]]:
        """Returns what the results state of the protection, and warnings of where it fell short."""
        return {}, []

    # In words

    @property
    @abstractmethod
    def summary(self) -> str:
        """One sentence for the coordinator, on how the study protects the patients."""

    @property
    @abstractmethod
    def noise_for_officer(self) -> str:
        """What a site's officer reads of the protection of patients."""

    @abstractmethod
    def masks_for_officer(self, n_sites: int) -> str:
        """Returns what a site's officer reads of secure aggregation."""

"""What a model reads and what it tells, as far as the data decides that and not the settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from oncofed.data.columns.covariates import Covariate
from oncofed.data.outcome import UNNAMED, Outcome
from oncofed.data.slides.kinds import BagKind
from oncofed.targets import target_for
from oncofed.targets.contract import Target

if TYPE_CHECKING:
    from oncofed.algorithms.heads.contract import HeadSolver


@dataclass(frozen=True)
class Signature:
    """A model's inputs and outputs: its covariates, its classes, and any kind of bag."""

    covariates: tuple[Covariate, ...] = ()
    classes: tuple[str, ...] = ()  # none, for cancer against the rest
    bags: BagKind | None = None  # None, for single images
    outcome: Outcome = UNNAMED

    @property
    def target(self) -> Target:
        return target_for(self.classes, self.outcome)

    @property
    def outputs(self) -> int:
        return self.target.n_outputs

    @property
    def features_per_tile(self) -> int:
        """The number of features that describe a slide's tile; 0 for single images."""
        return self.bags.width if self.bags else 0

    @property
    def covariate_widths(self) -> list[int]:
        """How many of the head's last inputs each covariate has."""
        return [covariate.width for covariate in self.covariates]

    @property
    def head_solver(self) -> "HeadSolver":
        return self.target.head_solver(sum(self.covariate_widths))

    def ridge_penalties(self, fixed: float | None) -> Sequence[float]:
        """Lists the penalties to try, in order of preference."""
        return [fixed] if fixed else self.head_solver.ridge_penalties(self.features_per_tile)


PLAIN = Signature()  # cancer against the rest, from an image alone

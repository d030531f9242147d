"""What a model reads and what it tells, as far as the data decides that and not the settings."""

from dataclasses import dataclass

from oncofed.data.covariates import Covariate
from oncofed.data.slides.kinds import BagKind


@dataclass(frozen=True)
class Signature:
    covariates: tuple[Covariate, ...] = ()
    classes: tuple[str, ...] = ()  # none, for cancer against the rest
    bags: BagKind | None = None  # None, for single images

    @property
    def outputs(self) -> int:
        return len(self.classes) or 2


PLAIN = Signature()  # cancer against the rest, from an image alone

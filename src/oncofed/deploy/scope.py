"""The part of a study that can grow, and that a site must therefore approve again if it does."""

from pydantic import Field

from oncofed.base.settings import Settings
from oncofed.study.schema import Study


class Scope(Settings):
    """What a run asks that can grow after it has finished. A site's approval names it."""

    rounds: int = Field(0, ge=0, le=10**5)
    subgroups: tuple[str, ...] = ()
    personal_heads: bool = False

    @classmethod
    def of(cls, study: Study) -> "Scope":
        return cls(
            rounds=study.rounds, subgroups=study.subgroup, personal_heads=study.personal_heads
        )

    def covers(self, other: "Scope") -> bool:
        return (
            self.rounds >= other.rounds
            and set(self.subgroups) >= set(other.subgroups)
            and self.personal_heads >= other.personal_heads
        )

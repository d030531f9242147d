"""The part of a study that can grow, and that a site must therefore approve again if it does."""

from typing import Any

from pydantic import Field

from oncofed.base.settings import Settings
from oncofed.study.schema import Study


class Scope(Settings):
    """What a run asks that can grow after it has finished. A site's approval names it."""

    rounds: int = Field(0, ge=0, le=10**5)
    subgroups: tuple[str, ...] = ()
    personal_heads: bool = False
    baselines: bool = False
    unit: tuple[str, ...] = ()
    unit_pooling: str = "mean"

    @classmethod
    def of(cls, study: Study) -> "Scope":
        return cls(
            rounds=study.rounds,
            subgroups=study.subgroup,
            personal_heads=study.personal_heads,
            baselines=study.baselines,
            **({"unit": study.unit, "unit_pooling": study.unit_pooling} if study.unit else {}),
        )

    @property
    def analyses(self) -> "Scope":
        """The part that shares a private test's budget, and so is fixed when the study begins."""
        return self.model_copy(update={"rounds": 0, "personal_heads": False})

    def as_settings(self) -> dict[str, Any]:
        return self.model_dump(exclude={"subgroups"}) | {"subgroup": self.subgroups}

    def covers(self, other: "Scope") -> bool:
        has_its_units = (self.unit, self.unit_pooling) == (other.unit, other.unit_pooling)
        return (
            self.rounds >= other.rounds
            and set(self.subgroups) >= set(other.subgroups)
            and self.personal_heads >= other.personal_heads
            and self.baselines >= other.baselines
            and (has_its_units or not other.unit)
        )

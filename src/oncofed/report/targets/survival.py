"""What the parts of a report that every outcome shares say of survival."""

import numpy as np

from oncofed.data.account import DataAccount
from oncofed.report.targets.binary import BinaryReport


class SurvivalReport(BinaryReport):
    """Words the cohort of a study of survival. `report/survival/` has the rest of its report."""

    @property
    def name(self) -> str:
        return "the event"

    @property
    def titles(self) -> tuple[str, str]:
        return "Censored", "Had the event"

    def definition(self, data: DataAccount) -> str:
        values = " or ".join([name for name, label in data.class_names.items() if label][:3])
        event = f"{data.outcome.name} = {values}" if data.sources and values else data.outcome.name
        return (
            f"The outcome is the time ({data.outcome.time}) to the event {event}. A patient "
            "without the event is censored at that time."
        )

    def bar_note(self, counts: np.ndarray) -> str:
        return f"{counts.sum():,}, {counts[1]:,} with the event"

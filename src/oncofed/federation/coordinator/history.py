"""What is recorded of each round."""

from pydantic import Field

from oncofed.base.formats import Record
from oncofed.metrics.agreement import Verdict
from oncofed.metrics.records import ValidationScores


class RoundRecord(Record):
    """One round. Round 0 is the closed-form head."""

    round: int
    sites: list[str] = Field(description="Whose updates were accepted.")
    train_loss: float | None
    head_strength: float | None = Field(None, description="The penalty chosen, in round 0.")
    absent: list[str] = Field(
        [], description="Sites that the selection score was computed without."
    )
    agreement: dict[str, Verdict] = Field(
        {}, description="In round 0: whether each site's data agrees with the other sites'."
    )
    validation: ValidationScores
    seconds: float
    bytes_sent: int = Field(description="Of tensors, both ways; no weight's value counts twice.")

    def __str__(self) -> str:
        values = {
            "training loss": self.train_loss,
            "validation AUC": self.validation.auc,
            "balanced accuracy": self.validation.balanced_accuracy,
        }
        scores = "".join(f"{name} {v:.3f}, " for name, v in values.items() if v is not None)
        return f"Round {self.round}: {scores}{self.seconds:.0f} s"

"""Settings for turning the model's output into a probability and a call."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from oncofed.base.settings import AnyCase, Commas, Settings, Share

_Shares = Annotated[tuple[Annotated[float, Field(gt=0, lt=1), Share], ...], Commas]


class DecisionSettings(Settings):
    threshold: Annotated[Literal["balanced", "half"], AnyCase] = Field(
        description="balanced: equal sensitivity and specificity on validation. half: 0.5. "
        "With --classes, the class most above its share, or the likeliest."
    )
    target_sensitivity: Annotated[float | None, Share] = Field(
        None, gt=0, lt=1, description="Set the threshold to find this share of cancers."
    )
    target_specificity: Annotated[float | None, Share] = Field(
        None, gt=0, lt=1, description="Set the threshold to clear this share of other images."
    )
    calibrate: bool = Field(description="Calibrate the probabilities on validation.")

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.target_sensitivity and self.target_specificity:
            raise ValueError(
                "target_sensitivity and target_specificity each fix the threshold: give only one"
            )
        return self


class OperatingSettings(Settings):
    at_specificity: _Shares = Field(
        (0.9,), description="Report the sensitivity at these specificities, with commas."
    )
    at_sensitivity: _Shares = Field(
        (0.9,), description="Report the specificity at these sensitivities, with commas."
    )
    prevalence: _Shares = Field(
        (), description="Report the predictive values where cancer is this common: 0.007 for 0.7%."
    )

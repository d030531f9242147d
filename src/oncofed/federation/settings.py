"""Settings for the round loop."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from oncofed.base.settings import AnyCase, Settings, Share
from oncofed.federation.recipe import RULES, RecipeName, RecipeRules
from oncofed.metrics.settings import DecisionSettings
from oncofed.privacy.settings import PrivacySettings

# What real sites are asked to take part in. Each is a study, with its own approval and budget.
Aim = Literal["training", "inspection", "evaluation"]


class RecipeSettings(Settings):
    # The commands that train one model put auto in the place of this default: `study/choice.py`.
    recipe: Annotated[RecipeName, AnyCase] = Field(
        "robust",
        description="A set of defaults. auto chooses the encoder for the images, gives sites their "
        "own heads, and lets the model withhold a call. robust fine-tunes a ResNet-18. paper "
        "trains as the two studies did.",
    )

    @property
    def rules(self) -> RecipeRules:
        return RULES[self.recipe]


class FederationSettings(PrivacySettings, DecisionSettings, RecipeSettings):
    rounds: int = Field(10, ge=0, description="Rounds of training; 0 keeps the closed-form head.")
    seed: int = Field(0, ge=0, lt=2**63, description="Decides the split and every random draw.")
    participation: Annotated[float, Share] = Field(
        1, gt=0, le=1, description="The share of sites that train in each round."
    )
    head: Annotated[Literal["closed-form", "random", "pytorch"], AnyCase] = Field(
        description="How the head starts. closed-form: solved from the sites' feature sums. "
        "random: near zero. pytorch: at random, as a new layer of PyTorch's does."
    )
    head_strength: float | None = Field(
        None, gt=0, description="The closed-form head's penalty; chosen on validation unless given."
    )
    keep: Annotated[Literal["best", "last"], AnyCase] = Field(
        description="Which round becomes the model: the best on validation, or the last."
    )
    patience: int = Field(
        ge=0, description="Stop after this many rounds without a better one; 0 never stops."
    )
    compress: bool = Field(
        False, description="Send updates both ways in four bits a weight, with error feedback."
    )
    on_bad_update: Annotated[Literal["stop", "skip"], AnyCase] = Field(
        "stop", description="Whether a round stops at a bad or missing update, or skips it."
    )
    quorum: Annotated[float, Share] = Field(
        0.5, gt=0, le=1, description="The share of its sites that a round cannot go on without."
    )
    round_timeout: float = Field(
        3600, gt=0, description="Seconds that real sites get to answer, once a quorum has."
    )
    min_class_images: int = Field(
        0,
        ge=0,
        description="A site leaves a class with fewer patients out of its sums, updates and "
        "scores.",
    )

    @property
    def learns_from_boxes(self) -> bool:
        """Whether sites fit a lesion finder. A whole study knows that from its model."""
        return False

    def quorum_of(self, sites: int) -> int:
        return math.ceil(self.quorum * sites - 1e-9)

    @model_validator(mode="after")
    def _learns_something(self) -> Self:
        if self.rounds == 0 and self.head != "closed-form":
            raise ValueError(
                "rounds 0 with a random head learns nothing: raise --rounds, or add "
                "--head closed-form"
            )
        return self

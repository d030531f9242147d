"""Settings that choose the network."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from oncofed.base.settings import AnyCase, Names, Settings
from oncofed.models.hub.names import model_name

PoolingName = Literal["last", "multiscale", "peaks", "tokens", "depths", "lesions", "masses"]
WITH_A_FINDER = ("lesions", "masses")  # the poolings that look for a lesion, and mark it
ModelName = Annotated[str, BeforeValidator(model_name)]
NAMED_WEIGHTS = ("imagenet", "torchvision", "none")  # any other value is a file


class ModelSettings(Settings):
    model: ModelName = Field(
        "resnet18",
        description="The encoder: resnet18, resnet34, resnet50, mobilenet_v2, efficientnet_b0, "
        "alexnet, squeezenet1_1, any timm name, an encoder on the Hugging Face Hub such as "
        "facebook/dinov2-small, or a folder with one.",
    )
    weights: str = Field(
        "imagenet",
        min_length=1,
        description="imagenet (the model's own), torchvision (its ImageNet weights, which the "
        "published studies used), none, or a .safetensors file.",
    )
    pooling: Annotated[PoolingName, AnyCase] = Field(
        description="What the head reads: the last stage's mean; the means of the last three "
        "stages (multiscale); mean and maximum of the two before the last (peaks); a "
        "transformer's class token and mean patch (tokens), or those and the patches' spread at "
        "four depths (depths), which are otherwise multiscale; or the places that a finder "
        "suspects, which has learnt from --boxes (lesions) or from made-up mammograms (masses)."
    )
    most_features: int | None = Field(
        None,
        ge=16,
        description="The shared head reads at most this many of an image's features. Past that, "
        "neighbouring ones are added up, which keeps the sums that a site sends small.",
    )
    views: int = Field(
        1,
        ge=1,
        le=4,
        description="The head reads the mean over this many views of an image: itself, turned "
        "upside down, and its two mirror images. Each costs a pass.",
    )
    scaling: Annotated[Literal["weights", "unit"], AnyCase] = Field(
        "weights", description="Normalise pixels as the weights expect, or to the unit range 0–1."
    )
    covariate: Names = Field(
        (),
        description="A table's column, such as age, that the head reads beside the image. "
        "grade:1,2,3 lists its categories. Repeatable.",
    )

    @field_validator("weights")
    @classmethod
    def _keywords_in_any_case(cls, weights: str) -> str:
        return weights.lower() if weights.lower() in NAMED_WEIGHTS else weights

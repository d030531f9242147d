"""Settings for training inside a site, and for the hardware that does it."""

import os
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from oncofed.base.settings import AnyCase, Settings, Share, lower_case
from oncofed.data.settings import AugmentSettings


def _stages(value: Any) -> Any:
    if lower_case(value) == "all":
        return "all"
    if not re.fullmatch(r"\s*\+?\d{1,9}(\.0*)?\s*", str(value)):
        raise ValueError("give a whole number from 0, or all")
    return int(float(value))


class TrainingSettings(AugmentSettings):
    stain: Annotated[float, Share] = Field(
        0, ge=0, lt=1, description="The largest random change of each dye in H&E images: try 0.3."
    )
    local_epochs: int = Field(1, ge=1, description="Passes over a site's images in each round.")
    batch_size: int = Field(32, ge=1, description="Images in each optimiser step.")
    lr: float = Field(gt=0, le=1e30, description="The sites' learning rate.")
    optimizer: Annotated[Literal["adam", "sgd"], AnyCase] = Field(
        "adam", description="The sites' optimiser, which starts afresh each round."
    )
    warmup_steps: int = Field(
        ge=0, description="Adam's rate rises to lr over this many steps of each round."
    )
    momentum: float = Field(0, ge=0, lt=1, description="SGD's momentum.")
    weight_decay: float = Field(0, ge=0, description="An L2 penalty on the weights.")
    loss: Annotated[Literal["adjusted", "plain"], AnyCase] = Field(
        description="Cross-entropy, adjusted to each site's class counts or plain."
    )
    batchnorm: Annotated[Literal["frozen", "shared", "local"], AnyCase] = Field(
        description="BatchNorm statistics: frozen, averaged over sites, or each site's own (FedBN)."
    )
    frozen_stages: Annotated[int | Literal["all"], BeforeValidator(_stages)] = Field(
        description="How many of the first stages are not trained; the stem is the first. all "
        "trains the head alone, on stored features, with no augmentation."
    )
    arithmetic: Annotated[Literal["auto", "float32", "bfloat16"], AnyCase] = Field(
        "auto", description="Of work on training images: float32, bfloat16, or auto for the faster."
    )

    @model_validator(mode="after")
    def _can_train(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise ValueError("momentum applies to SGD only: add --optimizer sgd, or leave it out")
        if self.batch_size == 1 and self.batchnorm != "frozen" and self.frozen_stages != "all":
            raise ValueError("batch_size 1 gives BatchNorm no statistics: use 2 or more")
        return self


class HardwareSettings(Settings):
    device: Annotated[str, AnyCase] = Field("auto", description="auto, cpu, cuda, cuda:N or mps.")
    threads: int | None = Field(
        None, ge=1, le=1024, description="Processor threads; one for each core unless given."
    )

    fast_layers: bool = Field(
        True, description="On a processor, compute some layers in faster ways that round otherwise."
    )

    @field_validator("device")
    @classmethod
    def _is_a_device(cls, device: str) -> str:
        if device not in ("auto", "cpu", "cuda", "mps") and not re.fullmatch(r"cuda:\d+", device):
            raise ValueError("give auto, cpu, cuda, cuda:N or mps")
        return device

    @property
    def reading_threads(self) -> int:
        return self.threads or os.cpu_count() or 1

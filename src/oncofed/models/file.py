"""The model file: weights, with all else that prediction needs as metadata."""

import json
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.settings import Settings
from oncofed.base.tensor_file import read_tensors, write_versioned
from oncofed.base.tensors import Tensors
from oncofed.data.appearance import MEASURES
from oncofed.data.covariates import Covariate
from oncofed.data.settings import Preparation
from oncofed.models.classifier import Classifier, build_classifier
from oncofed.models.hub.blueprint import Blueprint
from oncofed.models.hub.names import is_published
from oncofed.models.names import weights_of
from oncofed.models.settings import ModelSettings, PoolingName

_CURE = "Give a finished run's folder, or its model.safetensors."
_MEND = "Copy the model again, or repeat the command that trained it, which writes it anew."


_Measures = Annotated[list[float], Field(min_length=MEASURES, max_length=MEASURES)]


class Architecture(Settings):
    model: str
    pooling: PoolingName
    views: int = Field(1, ge=1, le=4, exclude_if=lambda views: views == 1)
    blueprint: Blueprint | None = Field(None, exclude_if=lambda blueprint: blueprint is None)


class Preprocessing(Preparation):
    mean: tuple[float, float, float]  # of each channel, on a scale of 255
    deviation: tuple[float, float, float]


class Calibration(Settings):
    """probability = sigmoid(scale · (cancer's logit − the other's) + shift)"""

    scale: float
    shift: float


class UnitRule(Settings):
    """How the images of a breast, an exam or a slide give one call."""

    columns: tuple[str, ...]
    pooling: str
    threshold: float = Field(ge=0, le=1)


class Metadata(Settings):
    """Each field is a stored key of the file's metadata. To rename one, keep that as its alias."""

    architecture: Architecture
    preprocessing: Preprocessing
    class_names: dict[str, Literal[0, 1]]
    calibration: Calibration
    threshold: float = Field(ge=0, le=1)
    round: int
    role: str  # whom the model is for
    synthetic: bool
    ambiguous_classes: list[str] = Field([])  # cancer at one site, and not at another
    trained_on: str = ""  # a digest of the pictures, where one machine held them all
    appearances: list[tuple[_Measures, _Measures]] = Field([])  # of the sites that trained it
    covariates: tuple[Covariate, ...] = ()
    units: UnitRule | None = None

    def deciding_by(self, scale: float, shift: float, threshold: float, role: str) -> "Metadata":
        """That of the same model with another head, for which units have no threshold."""
        calibration = Calibration(scale=scale, shift=shift)
        own = {"calibration": calibration, "threshold": threshold}
        return self.model_copy(update=own | {"role": role, "units": None})


StoredModel = tuple[Tensors, Metadata]


def write_model(path: Path, weights: Tensors, metadata: Metadata) -> None:
    write_versioned(path, formats.MODEL, weights, metadata.model_dump(by_alias=True))


def read_model(path: Path) -> tuple[Classifier, Metadata]:
    weights, fields = read_tensors(path, _MEND if path.is_file() else _CURE)
    try:
        stored = formats.MODEL.upgraded({k: json.loads(v) for k, v in fields.items()}, path)
        del stored["format_version"]
        metadata = Metadata(**stored)
    except ValueError as error:
        raise OncofedError(f"{path} is not a model that oncofed wrote. {_CURE}") from error
    architecture, preprocessing = metadata.architecture, metadata.preprocessing
    if is_published(architecture.model) and not architecture.blueprint:  # nothing is downloaded
        raise OncofedError(f"{path} is not a model that oncofed wrote. {_CURE}")
    settings = ModelSettings(
        weights="none", pooling=architecture.pooling, views=architecture.views
    ).model_copy(
        update={"model": architecture.model}  # which names no folder here
    )
    classifier = build_classifier(
        settings, *preprocessing.width_and_height, 0, metadata.covariates, architecture.blueprint
    )
    classifier.encoder.mean = torch.tensor(preprocessing.mean)
    classifier.encoder.deviation = torch.tensor(preprocessing.deviation)
    own = weights_of(classifier)
    if {n: t.shape for n, t in own.items()} != {n: t.shape for n, t in weights.items()}:
        raise OncofedError(f"The weights in {path} do not fit its architecture. {_CURE}")
    for name, tensor in own.items():
        tensor.copy_(weights[name])
    if not weights.is_finite():
        raise OncofedError(f"The weights in {path} are not finite. {_CURE}")
    return classifier, metadata

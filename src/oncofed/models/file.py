"""The model file: weights, with all else that prediction needs as metadata."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from oncofed.data.appearance import MEASURES
from oncofed.data.settings import Preparation
from oncofed.errors import OncofedError
from oncofed.models.classifier import Classifier, build_classifier
from oncofed.models.settings import ModelSettings, Pooling
from oncofed.settings import Settings
from oncofed.tensor_file import read_tensors, write_tensors
from oncofed.tensors import Tensors

FORMAT_VERSION = 1
_CURE = "Give a finished run's folder, or its model.safetensors."


_Measures = Annotated[list[float], Field(min_length=MEASURES, max_length=MEASURES)]


class Architecture(Settings):
    model: str
    pooling: Pooling


class Preprocessing(Preparation):
    mean: tuple[float, float, float]  # of each channel, on a scale of 255
    deviation: tuple[float, float, float]


class Calibration(Settings):
    """probability = sigmoid(scale · (cancer's logit − the other's) + shift)"""

    scale: float
    shift: float


class Metadata(Settings):
    """Each field is one key of the file's metadata, and holds JSON."""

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


def write_model(path: Path, weights: Tensors, metadata: Metadata) -> None:
    fields = {"format_version": FORMAT_VERSION, **metadata.model_dump()}
    write_tensors(path, weights, {key: json.dumps(value) for key, value in fields.items()})


def read_model(path: Path) -> tuple[Classifier, Metadata]:
    weights, fields = read_tensors(path, _CURE)
    try:
        if int(fields.pop("format_version")) > FORMAT_VERSION:
            raise OncofedError(f"{path} was written by a newer oncofed. Upgrade to open it.")
        metadata = Metadata(**{key: json.loads(value) for key, value in fields.items()})
    except (KeyError, ValueError, ValidationError) as error:
        raise OncofedError(f"{path} is not a model that oncofed wrote. {_CURE}") from error
    settings = ModelSettings(weights="none", **metadata.architecture.model_dump())
    preprocessing = metadata.preprocessing
    classifier = build_classifier(settings, *preprocessing.width_and_height, seed=0)
    classifier.mean = classifier.mean.new_tensor(preprocessing.mean)
    classifier.deviation = classifier.mean.new_tensor(preprocessing.deviation)
    try:
        classifier.load_state_dict(dict(weights))
    except RuntimeError as error:
        raise OncofedError(f"The weights in {path} do not fit its architecture. {_CURE}") from error
    if not weights.is_finite():
        raise OncofedError(f"The weights in {path} are not finite. {_CURE}")
    return classifier, metadata

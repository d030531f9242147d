"""The model file: weights, with all else that prediction needs as metadata."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from pydantic import Field, model_validator

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.settings import Settings
from oncofed.base.tensor_file import digest_of_tensors, read_tensors, write_versioned
from oncofed.base.tensors import Tensors
from oncofed.data.checks.appearance import MEASURES
from oncofed.data.columns.covariates import Covariate
from oncofed.data.outcome import UNNAMED, Outcome
from oncofed.data.settings import Preparation
from oncofed.data.slides.kinds import BagKind
from oncofed.data.tables.sheet import column_key
from oncofed.metrics.decision import Decision
from oncofed.models.bags import BagClassifier
from oncofed.models.classifier import Classifier, build_classifier
from oncofed.models.hub.blueprint import Blueprint
from oncofed.models.hub.names import is_published
from oncofed.models.input_check import InputCheck
from oncofed.models.names import HEAD_TENSORS, weights_of
from oncofed.models.settings import ModelSettings, PoolingName
from oncofed.models.signature import Signature

SHARED_MODEL = "model.safetensors"
_CURE = "Give a finished run's folder, or its model.safetensors."
_MEND = "Copy the model again, or repeat the command that trained it, which writes it anew."


_Measures = Annotated[list[float], Field(min_length=MEASURES, max_length=MEASURES)]


def _omitted_if(default: Any) -> Any:
    """Returns a field that a file holds only where it differs from this default."""
    return Field(default, exclude_if=lambda value: value == default)


class Architecture(Settings):
    """In a model of bags, this and its preprocessing are `OF_BAGS`, and mean nothing."""

    model: str
    pooling: PoolingName
    views: int = Field(1, ge=1, le=4, exclude_if=lambda views: views == 1)
    blueprint: Blueprint | None = _omitted_if(None)
    features_summed: int = Field(1, ge=1, exclude_if=lambda number: number == 1)


class Preprocessing(Preparation):
    mean: tuple[float, float, float]  # of each channel, on a scale of 255
    deviation: tuple[float, float, float]


OF_BAGS: dict[str, Any] = {
    "architecture": Architecture(model="attention", pooling="last"),
    "preprocessing": Preprocessing(mean=(0, 0, 0), deviation=(1, 1, 1)),
}


class Calibration(Settings):
    """probability = sigmoid(scale · (cancer's logit − the other's) + shift)

    For named classes, probabilities = softmax(scale · logits + shifts).
    """

    scale: float
    shift: float
    shifts: tuple[float, ...] = _omitted_if(())


class UnitRule(Settings):
    """How the images of a breast, an exam or a slide give one call."""

    columns: tuple[str, ...]
    pooling: str
    threshold: float = Field(ge=0, le=1)


class Metadata(Settings):
    """Each field is a stored key of the file's metadata. To rename one, keep that as its alias."""

    architecture: Architecture
    preprocessing: Preprocessing
    class_names: dict[str, Annotated[int, Field(ge=0)]]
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
    classes: tuple[str, ...] = _omitted_if(())  # if named. `thresholds` then stand for `threshold`.
    thresholds: tuple[Annotated[float, Field(gt=0)], ...] = _omitted_if(())
    bags: BagKind | None = _omitted_if(None)
    outcome: Outcome = _omitted_if(UNNAMED)
    input_check: InputCheck | None = _omitted_if(None)
    # In a file that holds only a head: a digest of the encoder, which the shared model holds.
    encoder_digest: str = _omitted_if("")

    @model_validator(mode="after")
    def _fits_its_classes(self) -> Self:
        is_whole = len(self.classes) == len(self.thresholds) == len(self.calibration.shifts)
        if not is_whole or max(self.class_names.values(), default=0) >= self.signature.outputs:
            raise ValueError("the labels or thresholds are not those of the classes")
        return self

    def unit_rule(self, columns: Sequence[str]) -> UnitRule | None:
        """Returns the model's rule for units, if it was chosen for units of these columns."""
        stored = self.units and set(map(column_key, self.units.columns))
        return self.units if stored == set(map(column_key, columns)) else None

    @property
    def signature(self) -> Signature:
        return Signature(self.covariates, self.classes, self.bags, self.outcome)

    @property
    def decision(self) -> Decision:
        return Decision(
            threshold=self.threshold, thresholds=self.thresholds, **dict(self.calibration)
        )

    def without_paths(self) -> "Metadata":
        """Drops local paths, since a model file or an ONNX graph is made to be shared."""
        return self.model_copy(update={"bags": self.bags and self.bags.without_paths()})

    def with_decision(self, decision: Decision, role: str) -> "Metadata":
        """Returns this model's metadata under another head, for which units have no threshold."""
        return self.model_copy(update=fields_of(decision) | {"role": role, "units": None})

    def with_features_summed(self, summed: int) -> "Metadata":
        """Returns this model's metadata under a head that sums its features as given."""
        architecture = self.architecture.model_copy(update={"features_summed": summed})
        return self.model_copy(update={"architecture": architecture})


def fields_of(decision: Decision) -> dict[str, Any]:
    """Returns the fields of `Metadata` that hold a decision."""
    return {
        "calibration": Calibration(
            scale=decision.scale, shift=decision.shift, shifts=decision.shifts
        ),
        "threshold": decision.threshold,
        "thresholds": decision.thresholds,
    }


StoredModel = tuple[Tensors, Metadata]


def write_model(path: Path, weights: Tensors, metadata: Metadata) -> None:
    write_versioned(
        path, formats.MODEL, weights, metadata.without_paths().model_dump(by_alias=True)
    )


def write_head(path: Path, weights: Tensors, metadata: Metadata) -> None:
    """Writes a model as its head alone. The shared model holds the rest."""
    head = weights.only(weights.keys() & set(HEAD_TENSORS))
    digest = digest_of_tensors(weights.without(head))
    write_model(path, head, metadata.model_copy(update={"encoder_digest": digest}))


def read_model(path: Path) -> tuple[Classifier, Metadata]:
    weights, fields = read_tensors(path, _MEND if path.is_file() else _CURE)
    try:
        stored = formats.MODEL.upgraded({k: json.loads(v) for k, v in fields.items()}, path)
        del stored["format_version"]
        metadata = Metadata(**stored)
    except ValueError as error:
        raise OncofedError(f"{path} is not a model that oncofed wrote. {_CURE}") from error
    if metadata.encoder_digest:
        weights |= _encoder_of(path, metadata.encoder_digest)
        metadata = metadata.model_copy(update={"encoder_digest": ""})
    classifier = (
        BagClassifier(metadata.signature, 0) if metadata.bags else _of_images(metadata, path)
    )
    classifier.sum_features(metadata.architecture.features_summed)
    expected = weights_of(classifier)
    if {n: t.shape for n, t in expected.items()} != {n: t.shape for n, t in weights.items()}:
        raise OncofedError(f"The weights in {path} do not fit its architecture. {_CURE}")
    for name, tensor in expected.items():
        tensor.copy_(weights[name])
    if not weights.is_finite():
        raise OncofedError(f"The weights in {path} are not finite. {_CURE}")
    return classifier, metadata


def _encoder_of(head: Path, digest: str) -> Tensors:
    beside, above = (folder / SHARED_MODEL for folder in head.parents[:2])
    shared = beside if beside != head and beside.exists() else above
    cure = (
        f"{head} holds only a head. Keep the {SHARED_MODEL} of its run, which holds the encoder, "
        "in the same folder or the one above."
    )
    encoder = read_tensors(shared, cure)[0].without(HEAD_TENSORS)
    if digest_of_tensors(encoder) != digest:
        raise OncofedError(f"{shared} is of another run. {cure}")
    return encoder


def _of_images(metadata: Metadata, path: Path) -> Classifier:
    architecture, preprocessing = metadata.architecture, metadata.preprocessing
    if is_published(architecture.model) and not architecture.blueprint:  # nothing is downloaded
        raise OncofedError(f"{path} is not a model that oncofed wrote. {_CURE}")
    settings = ModelSettings(
        weights="none", pooling=architecture.pooling, views=architecture.views
    ).model_copy(
        update={"model": architecture.model}  # which names no folder here
    )
    classifier = build_classifier(
        settings, *preprocessing.width_and_height, 0, metadata.signature, architecture.blueprint
    )
    classifier.encoder.mean = torch.tensor(preprocessing.mean)
    classifier.encoder.deviation = torch.tensor(preprocessing.deviation)
    return classifier

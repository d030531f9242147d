"""Runs a model over images without training it.

`stored_as` is the model's `Modality.identity`, if its features are worth keeping.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from oncofed.base.errors import DivergedError
from oncofed.base.progress import Advance, no_progress
from oncofed.data.examples import Examples
from oncofed.metrics.decision import Decision
from oncofed.metrics.scores import Predictions
from oncofed.modalities import modality_of
from oncofed.models.classifier import Classifier

_FEATURES_AT_ONCE = 256  # images


def logits(
    model: Classifier,
    examples: Examples,
    advance: Advance = no_progress,
    stored_as: str | None = None,
) -> np.ndarray:
    """Returns each example's logits, in the shape that the model's target gives them."""
    batches = head_inputs(model, examples, advance, stored_as)
    if not len(examples):
        return model.signature.target.no_logits
    return np.concatenate([_logits_of_inputs(model, inputs) for _, inputs in batches])


def logits_from(model: Classifier, matrix: np.ndarray, covariates: np.ndarray | None) -> np.ndarray:
    """Returns the logits of features that are computed already. matrix: (examples, features)."""
    return _logits_of_inputs(model, _inputs(model, matrix, covariates))


def _logits_of_inputs(model: Classifier, inputs: Tensor) -> np.ndarray:
    weights, biases = (t.detach().cpu().double().numpy() for t in model.head.parameters())
    with np.errstate(invalid="ignore"):  # the caller refuses what is not finite
        return model.signature.target.logits(inputs.numpy(), weights, biases)


def predict_images(
    model: Classifier,
    decision: Decision,
    examples: Examples,
    advance: Advance,
    stored_as: str | None = None,
) -> Predictions:
    outputs = logits(model, examples, advance, stored_as)
    if not np.isfinite(outputs).all():
        path = examples.images[np.argwhere(~np.isfinite(outputs))[0, 0]].path
        raise DivergedError(
            f"The model's output for {path} is not finite. Train with a lower --lr."
        )
    decision = model.signature.target.decided(decision)
    return Predictions(
        labels=examples.labels,
        probabilities=decision.probabilities(outputs),
        predicted=decision.calls(outputs),
        groups=examples.groups,
        sites=np.array([image.site for image in examples.images], str),
        classes=model.signature.classes,
    )


def head_inputs(
    model: Classifier,
    examples: Examples,
    advance: Advance,
    stored_as: str | None,
    arithmetic: str = "float32",
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Yields batches of labels, and of the head's float64 inputs as (images, inputs)."""
    for start in range(0, len(examples), _FEATURES_AT_ONCE):
        indices = range(start, min(start + _FEATURES_AT_ONCE, len(examples)))
        matrix = modality_of(model).features(examples, indices, stored_as, advance, arithmetic)
        yield examples.labels[indices], _inputs(model, matrix, examples.covariates[indices])


def _inputs(model: Classifier, matrix: np.ndarray, covariates: np.ndarray | None) -> Tensor:
    tensors = (torch.from_numpy(a).to(model.device) for a in (matrix, covariates) if a is not None)
    return model.inputs(*tensors).cpu().double()

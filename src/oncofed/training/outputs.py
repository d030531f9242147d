"""Runs a model over images without training it."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from oncofed.base.errors import DivergedError
from oncofed.base.progress import Advance, unwatched
from oncofed.data.examples import Examples
from oncofed.metrics.decision import Decision
from oncofed.metrics.scores import Predictions
from oncofed.models.classifier import Classifier
from oncofed.models.covariates import DEVIATION, MEAN
from oncofed.models.names import HEAD_BIAS, HEAD_WEIGHT, weights_of
from oncofed.training.cpu.rewrites import is_rewritten

_FEATURES_AT_ONCE = 256  # images


def chunk_size(shape: Sequence[int], device: torch.device) -> int:
    """How many images to run at once: on a processor, about as many as its cache holds."""
    height, width = shape[1:3]
    return int(np.clip((4 if device.type == "cpu" else 64) * 224**2 // (height * width), 1, 64))


def logits(
    model: Classifier, examples: Examples, advance: Advance = unwatched, *, cached: bool = False
) -> np.ndarray:
    """Each image's cancer output less its other output."""
    batches = head_inputs(model, examples, advance, cached=cached)
    return np.concatenate([np.zeros(0), *(_margins(model, inputs) for _, inputs in batches)])


def logits_of(
    model: Classifier, pixels: np.ndarray, covariates: np.ndarray | None = None
) -> np.ndarray:
    return _margins(model, _inputs(model, _features(model, pixels), covariates))


def _margins(model: Classifier, inputs: Tensor) -> np.ndarray:
    weights, biases = (t.detach().cpu().double().numpy() for t in model.head.parameters())
    with np.errstate(invalid="ignore"):  # the caller refuses what is not finite
        # Summed row by row, so that no output depends on its neighbours.
        return (inputs.numpy() * (weights[1] - weights[0])).sum(axis=1) + biases[1] - biases[0]


def predict_images(
    model: Classifier,
    decision: Decision,
    examples: Examples,
    advance: Advance,
    *,
    cached: bool = False,
) -> Predictions:
    outputs = logits(model, examples, advance, cached=cached)
    if not np.isfinite(outputs).all():
        path = examples.images[np.isfinite(outputs).argmin()].path
        raise DivergedError(
            f"The model's output for {path} is not finite. Train with a lower --lr."
        )
    return Predictions(
        labels=examples.labels,
        probabilities=decision.probabilities(outputs),
        predicted=decision.calls(outputs),
        groups=examples.groups,
        sites=np.array([image.site for image in examples.images], str),
    )


def head_inputs(
    model: Classifier, examples: Examples, advance: Advance, *, cached: bool
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Batches of labels, and of float64 (images, inputs).

    cached: the images' features are kept, which pays for an encoder that other runs start from too.
    """
    network = _identity(model) if cached and examples else None
    for start in range(0, len(examples), _FEATURES_AT_ONCE):
        indices = range(start, min(start + _FEATURES_AT_ONCE, len(examples)))
        keys = {index: ("features", network, *examples.describe(index)) for index in indices}
        rows = {i: (cached and examples.cache.get(key)) or b"" for i, key in keys.items()}
        missing = [index for index in indices if not rows[index]]
        advance(len(indices) - len(missing))
        for chunk, outputs in _run(model, examples, missing):
            for index, output in zip(chunk, outputs, strict=True):
                rows[index] = output.tobytes()
                if cached:
                    examples.cache.put(keys[index], rows[index])
            advance(len(chunk))
        matrix = np.stack([np.frombuffer(row, np.float32) for row in rows.values()])
        yield examples.labels[indices], _inputs(model, matrix, examples.covariates[indices])


def _inputs(model: Classifier, features: np.ndarray, covariates: np.ndarray | None) -> Tensor:
    given = (torch.from_numpy(a).to(model.device) for a in (features, covariates) if a is not None)
    return model.inputs(*given).cpu().double()


def _run(
    model: Classifier, examples: Examples, indices: list[int]
) -> Iterator[tuple[list[int], np.ndarray]]:
    if not indices:
        return
    size = chunk_size(examples.pixels([0]).shape, model.device)
    for start in range(0, len(indices), size):
        chunk = indices[start : start + size]
        yield chunk, _features(model, examples.pixels(chunk))


def _features(model: Classifier, pixels: np.ndarray) -> np.ndarray:
    device = model.eval().device
    size = chunk_size(pixels.shape, device)
    # Always the same shape, and so the same kernels: no output depends on its neighbours.
    padded = torch.from_numpy(np.pad(pixels, [(0, -len(pixels) % size), (0, 0), (0, 0), (0, 0)]))
    with torch.no_grad():
        parts = [model.features(chunk.to(device)).cpu() for chunk in padded.split(size)]
    return torch.cat(parts)[: len(pixels)].numpy()


def _identity(model: Classifier) -> str:
    """A digest of all that decides the features' values, to the last bit."""
    how = model.device.type, torch.get_num_threads(), torch.__version__, is_rewritten(model)
    digest = hashlib.sha256(f"{how}{model.encoder}{model.pooling}".encode())
    weights = weights_of(model).without([HEAD_WEIGHT, HEAD_BIAS, MEAN, DEVIATION])
    for tensor in (model.encoder.mean, model.encoder.deviation, *weights.values()):
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()

"""Runs a model over images without training it."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from oncofed.base.errors import DivergedError
from oncofed.base.progress import Advance, unwatched
from oncofed.data.examples import Examples
from oncofed.metrics.decision import Decision
from oncofed.metrics.scores import Predictions
from oncofed.models.classifier import Classifier
from oncofed.models.names import HEAD_BIAS, HEAD_WEIGHT, weights_of
from oncofed.training.cpu.rewrites import is_rewritten

_FEATURES_AT_ONCE = 256  # images


def chunk_size(shape: Sequence[int], device: torch.device) -> int:
    """How many images to run at once: on a processor, about as many as its cache holds."""
    height, width = shape[1:3]
    return int(np.clip((4 if device.type == "cpu" else 64) * 224**2 // (height * width), 1, 64))


def logits(model: Classifier, examples: Examples, advance: Advance = unwatched) -> np.ndarray:
    """Each image's cancer output less its other output."""
    found = np.zeros(len(examples))
    for chunk, outputs in _run(model, model, examples, list(range(len(examples)))):
        found[chunk] = _margins(outputs)
        advance(len(chunk))
    return found


def logits_of(model: Classifier, pixels: np.ndarray) -> np.ndarray:
    return _margins(_outputs(model, model, pixels))


def _margins(outputs: np.ndarray) -> np.ndarray:
    return outputs[:, 1].astype(float) - outputs[:, 0]


def predict_images(
    model: Classifier, decision: Decision, examples: Examples, advance: Advance
) -> Predictions:
    outputs = logits(model, examples, advance)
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


def features(
    model: Classifier, examples: Examples, advance: Advance
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """The head's inputs in batches, as labels and float64 (images, features). They are cached."""
    network = _identity(model)
    for start in range(0, len(examples), _FEATURES_AT_ONCE):
        indices = range(start, min(start + _FEATURES_AT_ONCE, len(examples)))
        keys = {index: ("features", network, *examples.describe(index)) for index in indices}
        rows = {index: examples.cache.get(key) or b"" for index, key in keys.items()}
        missing = [index for index in indices if not rows[index]]
        advance(len(indices) - len(missing))
        for chunk, outputs in _run(model, model.features, examples, missing):
            for index, output in zip(chunk, outputs, strict=True):
                rows[index] = output.tobytes()
                examples.cache.put(keys[index], rows[index])
            advance(len(chunk))
        matrix = np.stack([np.frombuffer(row, np.float32) for row in rows.values()])
        yield examples.labels[indices], torch.from_numpy(matrix).double()


def _run(
    model: Classifier, function: Callable[[Tensor], Tensor], examples: Examples, indices: list[int]
) -> Iterator[tuple[list[int], np.ndarray]]:
    if not indices:
        return
    size = chunk_size(examples.pixels([0]).shape, model.device)
    for start in range(0, len(indices), size):
        chunk = indices[start : start + size]
        yield chunk, _outputs(model, function, examples.pixels(chunk))


def _outputs(
    model: Classifier, function: Callable[[Tensor], Tensor], pixels: np.ndarray
) -> np.ndarray:
    device = model.eval().device
    size = chunk_size(pixels.shape, device)
    # Always the same shape, and so the same kernels: no output depends on its neighbours.
    padded = np.pad(pixels, [(0, -len(pixels) % size), (0, 0), (0, 0), (0, 0)])
    with torch.no_grad():
        parts = [function(chunk.to(device)).cpu() for chunk in torch.from_numpy(padded).split(size)]
    return torch.cat(parts)[: len(pixels)].numpy()


def _identity(model: Classifier) -> str:
    """A digest of all that decides the features' values, to the last bit."""
    how = model.device.type, torch.get_num_threads(), torch.__version__, is_rewritten(model)
    digest = hashlib.sha256(f"{how}{model.encoder}{model.pooling}".encode())
    weights = weights_of(model).without([HEAD_WEIGHT, HEAD_BIAS])
    for tensor in (model.encoder.mean, model.encoder.deviation, *weights.values()):
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()

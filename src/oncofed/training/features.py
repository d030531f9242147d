"""What an encoder makes of images. Where its weights stay as they are, that is computed once."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch

from oncofed.base.progress import Advance, unwatched
from oncofed.base.tensor_file import digest_of_tensors
from oncofed.data.examples import Examples
from oncofed.data.slides.bags import chunks_of
from oncofed.models.bags import BagClassifier
from oncofed.models.classifier import Classifier, ImageClassifier
from oncofed.models.names import OF_THE_HEAD, weights_of
from oncofed.training.cpu.rewrites import is_rewritten


def chunk_size(shape: Sequence[int], device: torch.device, trained: int = 0) -> int:
    """How many images to run at once: on a processor, about as many as its cache holds.

    trained: weights, each of whose gradients is a cost of every chunk, so many call for more.
    """
    height, width = shape[1:3]
    of_224 = np.clip(trained // 600_000, 4, 17) if device.type == "cpu" else 64
    return int(np.clip(of_224 * 224**2 // (height * width), 1, 64))


def of_pixels(model: Classifier, pixels: np.ndarray, arithmetic: str = "float32") -> np.ndarray:
    device = model.eval().device
    size = chunk_size(pixels.shape, device)
    # Always the same shape, and so the same kernels: no output depends on its neighbours.
    padded = torch.from_numpy(np.pad(pixels, [(0, -len(pixels) % size), (0, 0), (0, 0), (0, 0)]))
    with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, arithmetic == "bfloat16"):
        parts = [model.features(chunk.to(device)).float().cpu() for chunk in padded.split(size)]
    return torch.cat(parts)[: len(pixels)].numpy()


def of_examples(
    model: Classifier,
    examples: Examples,
    indices: Sequence[int],
    stored_as: str | None,
    advance: Advance = unwatched,
    arithmetic: str = "float32",
) -> np.ndarray:
    """(images, features). stored_as: the model's `identity`, under which the cache keeps them."""
    if isinstance(model, BagClassifier):
        pooled = [model.pooled(chunks_of(examples.images[index].info)) for index in indices]
        advance(len(indices))
        return np.stack(pooled)
    keys = {
        index: ("features", stored_as, arithmetic, *examples.describe(index)) for index in indices
    }
    rows = {i: (examples.cache.get(key) if stored_as else None) or b"" for i, key in keys.items()}
    missing = [index for index, row in rows.items() if not row]
    advance(len(indices) - len(missing))
    if missing:
        size = chunk_size(examples.pixels([0]).shape, model.device)
        for chunk in (missing[start : start + size] for start in range(0, len(missing), size)):
            for index, row in zip(
                chunk, of_pixels(model, examples.pixels(chunk), arithmetic), strict=True
            ):
                rows[index] = row.tobytes()
                if stored_as:
                    examples.cache.put(keys[index], row.tobytes())
            advance(len(chunk))
    return np.stack([np.frombuffer(rows[index], np.float32) for index in indices])


def identity(model: Classifier) -> str:
    """A digest of all that decides the features' values, to the last bit."""
    if not isinstance(model, ImageClassifier):
        return digest_of_tensors(weights_of(model).without(OF_THE_HEAD).map(torch.Tensor.cpu))
    how = (
        model.device.type,
        torch.get_num_threads(),
        torch.__version__,
        is_rewritten(model),
        model.views,
    )
    digest = hashlib.sha256(f"{how}{model.encoder}{model.pooling}{model.blueprint}".encode())
    weights = weights_of(model).without(OF_THE_HEAD)
    for tensor in (model.encoder.mean, model.encoder.deviation, *weights.values()):
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()

"""What an encoder makes of images. Where its weights stay as they are, that is computed once."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from oncofed.base.progress import Advance, unwatched
from oncofed.base.tensor_file import digest_of_tensors
from oncofed.data.examples import Examples
from oncofed.data.images.cache import Key
from oncofed.data.slides.bags import chunks_of
from oncofed.models.bags import BagClassifier
from oncofed.models.classifier import Classifier, ImageClassifier, LesionClassifier
from oncofed.models.finder import FINDER
from oncofed.models.names import OF_THE_HEAD, weights_of
from oncofed.training.cpu.rewrites import is_rewritten

_AND_FINDER = "+"  # parts the two digests of an identity


def chunk_size(shape: Sequence[int], device: torch.device, trained: int = 0) -> int:
    """How many images to run at once: on a processor, about as many as its cache holds.

    trained: weights, each of whose gradients is a cost of every chunk, so many call for more.
    """
    height, width = shape[1:3]
    of_224 = np.clip(trained // 600_000, 4, 17) if device.type == "cpu" else 64
    return int(np.clip(of_224 * 224**2 // (height * width), 1, 64))


def images_at_once(model: Classifier, shape: Sequence[int]) -> int:
    """As `chunk_size`, but never more than the user's batch size."""
    size = chunk_size(shape, model.device)
    return min(size, model.batch_size or size)


def of_pixels(model: Classifier, pixels: np.ndarray, arithmetic: str = "float32") -> np.ndarray:
    return _in_chunks(model, model.features, pixels, arithmetic)


def patches_of_pixels(
    model: LesionClassifier, pixels: np.ndarray, arithmetic: str = "float32"
) -> np.ndarray:
    return _in_chunks(model, model.patches, pixels, arithmetic)


def pooled(model: LesionClassifier, patches: Iterable[np.ndarray]) -> np.ndarray:
    """One image at a time, so that no output depends on its neighbours."""
    each = (torch.tensor(own[None], device=model.device).contiguous() for own in patches)
    return torch.cat([model.finder(own).cpu() for own in each]).numpy()


def patches_of(
    model: LesionClassifier,
    examples: Examples,
    indices: Sequence[int],
    stored_as: str | None,
    arithmetic: str = "float32",
) -> Iterator[np.ndarray]:
    """Each image's. They are kept apart from the finder, which every fold solves anew."""
    of_encoder = stored_as and stored_as.partition(_AND_FINDER)[0]

    def key(index: int) -> Key:
        return "patches", of_encoder, arithmetic, *examples.describe(index)

    size = images_at_once(model, model.input_shape)
    for chunk in (indices[start : start + size] for start in range(0, len(indices), size)):
        stored = {i: examples.cache.get_arrays(key(i)) if of_encoder else None for i in chunk}
        found = {i: arrays["patches"] for i, arrays in stored.items() if arrays}
        if missing := [index for index in chunk if index not in found]:
            computed = patches_of_pixels(model, _padded(examples, missing, size), arithmetic)
            for index, patches in zip(missing, computed[: len(missing)], strict=True):
                found[index] = np.ascontiguousarray(patches)
                if of_encoder:
                    examples.cache.put_arrays(key(index), {"patches": found[index]})
        yield from (found[index] for index in chunk)


def _padded(examples: Examples, indices: Sequence[int], size: int) -> np.ndarray:
    """Their pixels, and blank images up to `size`.

    One shape means the same kernels, so no feature's last bit depends on which others were cached.
    """
    return np.pad(examples.pixels(indices), [(0, size - len(indices)), (0, 0), (0, 0), (0, 0)])


def _in_chunks(
    model: Classifier, run: Callable[[Tensor], Tensor], pixels: np.ndarray, arithmetic: str
) -> np.ndarray:
    device = model.eval().device
    # Of like sizes, since PyTorch runs a lone image on other kernels, which round otherwise.
    count = -(-len(pixels) // images_at_once(model, pixels.shape))
    chunks = torch.tensor(pixels).tensor_split(count)
    with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, arithmetic == "bfloat16"):
        parts = [run(chunk.to(device)).float().cpu() for chunk in chunks]
    return torch.cat(parts).numpy()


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
        bags = [model.pooled(chunks_of(examples.images[index].info)) for index in indices]
        advance(len(indices))
        return np.stack(bags)
    keys = {
        index: ("features", stored_as, arithmetic, *examples.describe(index)) for index in indices
    }
    rows = {i: (examples.cache.get(key) if stored_as else None) or b"" for i, key in keys.items()}
    missing = [index for index, row in rows.items() if not row]
    advance(len(indices) - len(missing))
    if missing:
        size = images_at_once(model, examples.pixels([0]).shape)
        for chunk in (missing[start : start + size] for start in range(0, len(missing), size)):
            computed = (
                pooled(model, patches_of(model, examples, chunk, stored_as, arithmetic))
                if isinstance(model, LesionClassifier)
                else of_pixels(model, _padded(examples, chunk, size), arithmetic)[: len(chunk)]
            )
            for index, row in zip(chunk, computed, strict=True):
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
        images_at_once(model, model.input_shape),
    )
    digest = hashlib.sha256(f"{how}{model.encoder}{model.pooling}{model.blueprint}".encode())
    weights = weights_of(model).without([*OF_THE_HEAD, FINDER])
    for tensor in (model.encoder.mean, model.encoder.deviation, *weights.values()):
        digest.update(tensor.cpu().contiguous().numpy().data)
    if isinstance(model, LesionClassifier):
        finder = digest_of_tensors(weights_of(model).only([FINDER]).map(Tensor.cpu))
        return digest.hexdigest() + _AND_FINDER + finder
    return digest.hexdigest()

"""Runs an encoder over pixels, in chunks whose size never changes a feature."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from oncofed.data.examples import Examples
from oncofed.models.arithmetic import computing_in
from oncofed.models.classifier import Classifier, LesionClassifier


def chunk_size(shape: Sequence[int], device: torch.device, trained: int = 0) -> int:
    """Returns how many images to run at once: on a processor, about as many as its cache holds.

    trained: weights, each of whose gradients is a cost of every chunk, so many call for more.
    """
    height, width = shape[1:3]
    of_224 = np.clip(trained // 600_000, 4, 17) if device.type == "cpu" else 64
    return int(np.clip(of_224 * 224**2 // (height * width), 1, 64))


def images_at_once(model: Classifier, shape: Sequence[int]) -> int:
    """Returns `chunk_size`, but never more than the user's batch size."""
    size = chunk_size(shape, model.device)
    return min(size, model.batch_size or size)


def of_pixels(model: Classifier, pixels: np.ndarray, arithmetic: str = "float32") -> np.ndarray:
    return _in_chunks(model, model.features, pixels, arithmetic)


def patches_of_pixels(
    model: LesionClassifier, pixels: np.ndarray, arithmetic: str = "float32"
) -> np.ndarray:
    return _in_chunks(model, model.patches, pixels, arithmetic)


def pooled(model: LesionClassifier, patches: Iterable[np.ndarray]) -> np.ndarray:
    """Pools patches by the finder, one image at a time so that none depends on its neighbours."""
    images = (torch.tensor(image[None], device=model.device).contiguous() for image in patches)
    return torch.cat([model.finder(image).cpu() for image in images]).numpy()


def padded(examples: Examples, indices: Sequence[int], size: int) -> np.ndarray:
    """Returns the examples' pixels, followed by blank images up to `size`.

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
    with torch.no_grad(), computing_in(arithmetic, device):
        parts = [run(chunk.to(device)).float().cpu() for chunk in chunks]
    return torch.cat(parts).numpy()

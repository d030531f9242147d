"""Brings augmented training batches to the device."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from oncofed.data.augment import Changes, augment, draw_changes
from oncofed.data.examples import Examples
from oncofed.data.settings import AugmentSettings

Batch = tuple[Tensor, Tensor]  # pixels from 0 to 255 as (images, height, width, 3), and labels
Drawn = tuple[np.ndarray, np.ndarray, Changes]


def batches(images: int, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """One shuffled pass. A last batch of one image joins the one before, for BatchNorm's sake."""
    return np.split(random.permutation(images), range(size, images - (size > 1), size))


def draw(
    examples: Examples, size: int, settings: AugmentSettings, random: np.random.Generator
) -> Iterator[Drawn]:
    """One epoch's pixels, labels and changes, which are the same for every device."""
    for batch in batches(len(examples), size, random):
        pixels = examples.pixels(batch, random)
        yield pixels, examples.labels[batch], draw_changes(len(batch), settings, random)


def on_processor(drawn: Iterator[Drawn], device: torch.device) -> Iterator[Batch]:
    for pixels, labels, changes in drawn:
        changed = torch.from_numpy(augment(pixels, changes))
        yield changed.to(device), torch.from_numpy(labels).to(device)


def on_device(drawn: Iterator[Drawn], device: torch.device) -> Iterator[Batch]:
    """A thread reads and pins the next batch, and the device augments it. Nothing waits for it."""

    def read() -> list[Tensor]:
        for pixels, labels, changes in drawn:
            arrays = pixels, labels, _sampling(changes, *pixels.shape[1:3]), changes.contrasts
            tensors = list(map(torch.from_numpy, arrays))
            return [t.pin_memory() for t in tensors] if device.type == "cuda" else tensors
        return []

    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(read)
        while tensors := coming.result():
            coming = reader.submit(read)
            pixels, labels, *changes = (t.to(device, non_blocking=True) for t in tensors)
            yield _augmented(pixels, *(t.float() for t in changes)), labels


def _sampling(changes: Changes, height: int, width: int) -> np.ndarray:
    """From each output pixel to its source, where both axes run from −1 to 1."""
    sides = np.array([width - 1, height - 1])
    inverses = np.linalg.inv(changes.maps) * sides / sides[:, None]
    return np.pad(inverses, [(0, 0), (0, 0), (0, 1)])


def _augmented(pixels: Tensor, sampling: Tensor, contrasts: Tensor) -> Tensor:
    images = pixels.permute(0, 3, 1, 2).float()
    grid = affine_grid(sampling, list(images.shape), align_corners=True)
    moved = grid_sample(images, grid, "bicubic", "reflection", align_corners=True).clamp(0, 255)
    mean = moved.mean((1, 2, 3), keepdim=True)
    changed = moved + contrasts[:, None, None, None] * (moved - mean)
    return changed.clamp(0, 255).permute(0, 2, 3, 1).contiguous()

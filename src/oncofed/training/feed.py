"""Brings augmented training batches to the device."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from oncofed.data.examples import Examples
from oncofed.data.images.augment import augment, draw_changes
from oncofed.data.settings import AugmentSettings

# Pixels as uint8 (images, height, width, 3), labels, and covariates.
Batch = tuple[Tensor, ...]


def batches(images: int, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Shuffled indices. A last batch of one image joins the one before, for BatchNorm's sake."""
    return np.split(random.permutation(images), range(size, images - (size > 1), size))


def draw(
    examples: Examples, size: int, settings: AugmentSettings, random: np.random.Generator
) -> Iterator[Batch]:
    """One epoch's augmented batches, which are the same for every device."""
    for batch in batches(len(examples), size, random):
        pixels = examples.pixels(batch, random)
        changed = augment(pixels, draw_changes(len(batch), settings, random))
        parts = changed, examples.labels[batch], examples.covariates[batch]
        yield tuple(map(torch.from_numpy, parts))


def on_device(drawn: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """The batches, moved. While an accelerator works, a thread draws the next one."""
    if device.type == "cpu":
        yield from drawn
        return

    def draw_next() -> list[Tensor]:
        return [t.pin_memory() if device.type == "cuda" else t for t in next(drawn, ())]

    with ThreadPoolExecutor(1) as drawer:
        coming = drawer.submit(draw_next)
        while tensors := coming.result():
            coming = drawer.submit(draw_next)
            yield tuple(t.to(device, non_blocking=device.type == "cuda") for t in tensors)

"""Brings augmented training batches to the device."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from oncofed.base.progress import Each
from oncofed.data.examples import Examples
from oncofed.data.images.augment import augment, draw_changes
from oncofed.data.settings import AugmentSettings

# Pixels as uint8 (images, height, width, 3), labels, and covariates.
Batch = tuple[Tensor, ...]
_MOST_THREADS = 8


def batches(images: int, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Splits shuffled indices. A last batch of one joins the one before, for BatchNorm's sake."""
    return np.split(random.permutation(images), range(size, images - (size > 1), size))


def draw(
    examples: Examples,
    size: int,
    settings: AugmentSettings,
    random: np.random.Generator,
    mapper: Each = map,
) -> Iterator[Batch]:
    """Yields one epoch's augmented batches, which are the same for every device."""
    for batch in batches(len(examples), size, random):
        pixels = examples.pixels(batch, random, mapper)
        changed = augment(pixels, draw_changes(len(batch), settings, random), mapper)
        parts = changed, examples.labels[batch], examples.covariates[batch]
        yield tuple(map(torch.from_numpy, parts))


def on_device(drawing: Callable[[Each], Iterator[Batch]], device: torch.device) -> Iterator[Batch]:
    """Moves batches to the device. While an accelerator works, threads prepare the next one."""
    if device.type == "cpu":
        yield from drawing(map)
        return

    def draw_next() -> list[Tensor]:
        return [t.pin_memory() if device.type == "cuda" else t for t in next(drawn, ())]

    threads = min(torch.get_num_threads(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as helpers, ThreadPoolExecutor(1) as drawer:
        drawn = drawing(helpers.map if threads > 1 else map)
        coming = drawer.submit(draw_next)
        while tensors := coming.result():
            coming = drawer.submit(draw_next)
            yield tuple(t.to(device, non_blocking=device.type == "cuda") for t in tensors)

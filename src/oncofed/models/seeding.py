"""Draws a model's first weights from its seed alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from oncofed.base.seeds import derive


@contextmanager
def seeded_weights(seed: int, purpose: str = "initial weights") -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive(seed, purpose))
        yield

"""Gaussian noise on a grid of integers, since the gaps between floats can betray a noised value.

Canonne, Kamath and Steinke, 2020, "The Discrete Gaussian for Differential Privacy",
https://arxiv.org/abs/2004.00010. At millions of steps to a standard deviation, the continuous
accountant serves, also for a sum of several sites' draws.
"""

import math

import numpy as np
import torch

from oncofed.base.tensors import Tensors
from oncofed.privacy.fixed_point import SCALE
from oncofed.privacy.keystream import Keystream

_AT_ONCE = 2**14  # proposals, of which about half are accepted
_SLACK = 1e-6  # for rounding in the sums that are to be noised


def noised(clean: Tensors, noise_std: float, source: Keystream) -> Tensors:
    """Adds noise, in float64. No patient may move `clean` further than 1, as one vector."""
    entries = sum(tensor.numel() for tensor in clean.values())
    sensitivity = SCALE * (1 + _SLACK) + math.sqrt(entries)  # each may round the other way

    def with_noise(tensor: torch.Tensor) -> torch.Tensor:
        noise = discrete_gaussian(noise_std * sensitivity, tensor.numel(), source)
        steps = (tensor.double() * SCALE).round().long() + torch.from_numpy(noise).view(
            tensor.shape
        )
        return steps.double() / SCALE

    return clean.map(with_noise)


def discrete_gaussian(noise_std: float, count: int, source: Keystream) -> np.ndarray:
    """Draws integers by rejection from a discrete Laplace: the paper's algorithms 2 and 3."""
    scale = 2 ** max(0, round(math.log2(noise_std)))
    drawn, filled = np.empty(count, np.int64), 0
    while filled < count:
        size = min(_AT_ONCE, 3 * (count - filled) + 8)
        words = source.words(size)
        remainders, is_negative = words & (scale - 1), words < 0
        lengths = remainders + scale * (-np.log(source.uniform(size))).astype(np.int64)
        log_chance = -remainders / scale - (lengths / noise_std - noise_std / scale) ** 2 / 2
        is_kept = (source.uniform(size) <= np.exp(log_chance)) & ~(is_negative & (lengths == 0))
        kept = np.where(is_negative, -lengths, lengths)[is_kept][: count - filled]
        drawn[filled : filled + len(kept)] = kept
        filled += len(kept)
    return drawn

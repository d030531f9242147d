"""Gradients under differential privacy, with the patient and not the image as the unit.

Abadi et al., 2016, "Deep Learning with Differential Privacy", https://arxiv.org/abs/1607.00133
"""

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from oncofed.base.grouping import gather
from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.privacy.budget import SiteNoise
from oncofed.privacy.keystream import Keystream
from oncofed.privacy.noise import noised
from oncofed.training.learner import Learner
from oncofed.training.local import Step, gradient_of


def mixes_images(model: nn.Module) -> bool:
    """Says whether an image's features depend on the rest of its batch, even outside training."""
    return any(isinstance(m, _BatchNorm) and m.running_var is None for m in model.modules())


def by_patient(examples: Examples) -> list[Examples]:
    return [examples.of(group) for group in gather(examples.images, lambda i: i.group).values()]


def clipped_sum(
    learner: Learner,
    patients: Iterable[Examples],
    counts: np.ndarray,
    clip_norm: float,
    random: np.random.Generator,
) -> Tensors:
    """Returns the sum of the patients' clipped gradients, in units of `clip_norm`.

    counts: the site's noisy ones, by class.
    """
    parameters = Tensors(learner.parameters(learner.roles.shared))
    total = parameters.map(lambda weight: torch.zeros(weight.shape, dtype=torch.float64))
    learner.begin_training(1)
    # Some layers keep running statistics, through which a patient would move others' results.
    buffers = [(buffer, buffer.clone()) for buffer in learner.model.buffers()]
    for patient in patients:
        learner.model.zero_grad()
        try:
            learner.backward_of_patient(patient, counts, random)
        finally:
            for buffer, before in buffers:
                buffer.copy_(before)
        gradient = parameters.map(gradient_of).map(Tensor.cpu)
        length = math.hypot(*(t.norm(dtype=torch.float64) for t in gradient.values()))
        if math.isfinite(length):  # or else it counts as zero, since an error would tell of it
            for name, tensor in total.items():
                tensor.add_(gradient[name], alpha=1 / max(length, clip_norm))
    learner.model.zero_grad()
    return total


def private_steps(
    learner: Learner,
    examples: Examples,
    noise: SiteNoise,
    clip_norm: float,
    source: Keystream,
    random: np.random.Generator,
) -> Iterator[Step]:
    """Yields a round's steps, whose number and rate of sampling follow the noisy counts alone."""
    counts, settings, patients = noise.counts[0], learner.settings, by_patient(examples)
    in_an_epoch = max(1, round(counts.sum() / settings.batch_size))
    rate, steps = 1 / in_an_epoch, in_an_epoch * settings.local_epochs
    noise_std = noise.budget.noise_std_of_steps(rate, steps)

    def step(batch: Iterable[Examples]) -> Tensor:
        noisy = noised(clipped_sum(learner, batch, counts, clip_norm, random), noise_std, source)
        mean = noisy * (clip_norm / (rate * counts.sum()))
        for name, weight in learner.parameters(mean).items():
            gradient_of(weight).copy_(mean[name].float())
        return torch.zeros(())  # the loss would tell of the patients

    for _ in range(steps):
        drawn = np.flatnonzero(source.uniform(len(patients)) <= rate)
        yield partial(step, [patients[index] for index in drawn])

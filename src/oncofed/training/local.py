"""The one local training loop. Methods differ only in the correction that they hand it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from oncofed.algorithms.contract import Correction
from oncofed.base.tensors import Tensors
from oncofed.training.settings import TrainingSettings

# Adds one batch's gradient to the parameters' `grad`, and returns its loss.
Step = Callable[[], Tensor]


@dataclass(frozen=True)
class LocalResult:
    steps: float  # a warm-up step at half the learning rate counts as half
    loss: float
    mean_gradient: Tensors


def train_locally(
    shared: Mapping[str, Tensor],
    personal: Iterable[Tensor],
    steps: Iterable[Step],
    correction: Correction,
    settings: TrainingSettings,
    *,
    track_gradient: bool,
) -> LocalResult:
    """Trains parameters in place. The method corrects the `shared` ones, not the `personal`."""
    weights = list(shared.values())
    optimizer = optimizer_for([*weights, *personal], settings)
    anchors = [weight.detach().clone() for weight in weights] if correction.pull else []
    offsets = _laid_out_like(shared, correction.offset) if correction.offset else []
    totals = [torch.zeros_like(weight) for weight in weights] if track_gradient else []
    losses, rates = [], []
    # A fresh Adam moves every weight by the whole rate at once, several times its usual step.
    warmup = settings.warmup_steps if settings.optimizer == "adam" else 0
    for number, step in enumerate(steps, start=1):
        rates.append(min(1, number / warmup) if warmup else 1)
        optimizer.param_groups[0]["lr"] = settings.lr * rates[-1]
        optimizer.zero_grad()
        losses.append(step())
        with torch.no_grad():
            gradients = [gradient_of(weight) for weight in weights]
            if totals:
                torch._foreach_add_(totals, gradients)
            if anchors:
                torch._foreach_add_(
                    gradients, torch._foreach_sub(weights, anchors), alpha=correction.pull
                )
            if offsets:
                torch._foreach_add_(gradients, offsets)
        optimizer.step()
    optimizer.zero_grad()
    total = Tensors(dict(zip(shared, totals, strict=True)) if totals else {}).map(Tensor.cpu)
    return LocalResult(sum(rates), float(torch.stack(losses).mean()), total / len(losses))


def gradient_of(weight: Tensor) -> Tensor:
    """Returns the weight's gradient: zero if the batch missed it, as it still needs correcting."""
    if weight.grad is None:
        weight.grad = torch.zeros_like(weight)
    return weight.grad


def _laid_out_like(weights: Mapping[str, Tensor], values: Tensors) -> list[Tensor]:
    return [torch.empty_like(weight).copy_(values[name]) for name, weight in weights.items()]


def optimizer_for(parameters: list[Tensor], settings: TrainingSettings) -> torch.optim.Optimizer:
    lr, decay = settings.lr, settings.weight_decay
    if settings.optimizer == "adam":
        return torch.optim.Adam(parameters, lr, weight_decay=decay, fused=True)
    return torch.optim.SGD(parameters, lr, momentum=settings.momentum, weight_decay=decay)

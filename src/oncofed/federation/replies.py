"""What a sound reply looks like. The coordinator checks each before it uses any of it."""

import torch

from oncofed.algorithms.contract import LocalWork
from oncofed.algorithms.fedavg import FedAvg
from oncofed.federation import tasks
from oncofed.metrics.histogram import BINS
from oncofed.tensors import Tensors
from oncofed.training.roles import Roles

Layout = dict[str, tuple[tuple[int, ...], torch.dtype]]  # each tensor's shape and type


def layout_of(task: tasks.Task, method: FedAvg, roles: Roles) -> Layout:
    match task:
        case tasks.Describe():
            return {"counts": ((2, 2), torch.int64), "minimum": ((), torch.int64)}
        case tasks.MeasureStatistics(weights):
            return _like(weights.only(roles.averaged))
        case tasks.SumFeatures(weights):
            width = weights["head.weight"].shape[1]
            return _doubles(counts=(2,), sums=(2, width), squares=(2, width, width))
        case tasks.TryHeads(_, heads):
            return _doubles(histograms=(len(heads.biases), 2, BINS), losses=(len(heads.biases),))
        case tasks.Validate():
            return _doubles(histograms=(1, 2, BINS), losses=(1,))
        case tasks.Train(_, weights):
            shared = weights.only(roles.shared)
            upload = method.upload(LocalWork(shared, 1, 1, 0, shared, Tensors), shared, shared)
            return _like(Tensors.join(upload=upload, averaged=weights.only(roles.averaged), loss=0))


def fault_in(reply: Tensors | tasks.Failure, layout: Layout) -> str | None:
    """In words that follow the site's name."""
    if isinstance(reply, tasks.Failure):
        return reply.words
    if _like(reply) != layout:
        return "sent a reply that does not have the model's names and shapes"
    return None if reply.is_finite() else "sent a reply that is not finite"


def _like(tensors: Tensors) -> Layout:
    return {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in tensors.items()}


def _doubles(**shapes: tuple[int, ...]) -> Layout:
    return {name: (shape, torch.float64) for name, shape in shapes.items()}

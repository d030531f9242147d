"""Sorts a model's tensors by how a federation treats them."""

from dataclasses import dataclass

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


@dataclass(frozen=True)
class Roles:
    """Names in the model's state. Any other tensor, counters included, never changes."""

    shared: tuple[str, ...]  # trained under the method's rule
    averaged: tuple[str, ...]  # always a plain mean: extrapolating a variance can turn it negative
    local: bool  # each site keeps its own `averaged` tensors, as in FedBN


def live_norms(model: nn.Module, batchnorm: str) -> dict[str, _BatchNorm]:
    """The BatchNorm layers whose statistics move. Found by type: not all are named "bn"."""
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, _BatchNorm)
        and batchnorm != "frozen"
        and all(parameter.requires_grad for parameter in module.parameters())
    }


def roles_of(model: nn.Module, batchnorm: str) -> Roles:
    kinds = ("running_mean", "running_var") + ("weight", "bias") * (batchnorm == "local")
    averaged = tuple(
        f"{name}.{kind}"
        for name, module in live_norms(model, batchnorm).items()
        for kind in kinds
        if getattr(module, kind) is not None
    )
    trained = (name for name, parameter in model.named_parameters() if parameter.requires_grad)
    return Roles(tuple(n for n in trained if n not in averaged), averaged, batchnorm == "local")

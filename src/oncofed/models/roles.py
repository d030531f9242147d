"""Sorts a model's tensors by how a federation treats them."""

from dataclasses import dataclass

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from oncofed.models.names import HEAD_TENSORS, by_stored_name, weights_of


@dataclass(frozen=True)
class Roles:
    """The model's tensors by how they are federated. Each name is in exactly one of the four."""

    shared: tuple[str, ...]  # trained, and combined by the method's rule
    averaged: tuple[str, ...]  # combined but never extrapolated: a variance could turn negative
    personal: tuple[str, ...]  # trained at each site, and never sent from it
    frozen: tuple[str, ...]  # never changed, and sent to a site once
    # FedBN: each site goes on with its own `averaged` tensors, and their mean serves new sites.
    sites_keep_averaged: bool = False

    @property
    def has_site_models(self) -> bool:
        """True if each site ends with a model of its own."""
        return self.sites_keep_averaged or bool(self.personal)

    @property
    def shared_of_the_encoder(self) -> tuple[str, ...]:
        return tuple(name for name in self.shared if name not in HEAD_TENSORS)

    @property
    def has_frozen_encoder(self) -> bool:
        return not (self.shared_of_the_encoder or self.averaged)

    @property
    def kept_at_sites(self) -> tuple[str, ...]:
        """The tensors in which a site's own model differs from the global one."""
        return self.personal + (self.averaged if self.sites_keep_averaged else ())


def live_norms(model: nn.Module, batchnorm: str) -> dict[str, _BatchNorm]:
    """Returns the BatchNorm layers whose statistics move, found by type: not all are named "bn"."""
    return {
        name: module
        for name, module in by_stored_name(model.named_modules()).items()
        if isinstance(module, _BatchNorm)
        and batchnorm != "frozen"
        and all(parameter.requires_grad for parameter in module.parameters())
    }


def roles_of(model: nn.Module, batchnorm: str, personal: tuple[str, ...] = ()) -> Roles:
    kinds = ["running_mean", "running_var"]
    if batchnorm == "local":
        kinds += ["weight", "bias"]
    averaged = tuple(
        f"{name}.{kind}"
        for name, module in live_norms(model, batchnorm).items()
        for kind in kinds
        if getattr(module, kind) is not None
    )
    shared = tuple(
        name
        for name, parameter in by_stored_name(model.named_parameters()).items()
        if parameter.requires_grad and name not in averaged + personal
    )
    frozen = tuple(weights_of(model).without(shared + averaged + personal))
    return Roles(shared, averaged, personal, frozen, sites_keep_averaged=batchnorm == "local")

"""The names, shapes and types of a reply's tensors. Both ends hold every reply to its layout."""

from dataclasses import dataclass, field

import torch

from oncofed.algorithms.contract import Method, dry_round
from oncofed.base.quantised import quantised, shapes_in
from oncofed.base.tensors import Tensors
from oncofed.federation.settings import FederationSettings
from oncofed.models.roles import Roles
from oncofed.models.signature import Signature

Shape = tuple[int, ...]
Layout = dict[str, tuple[Shape, torch.dtype]]


@dataclass
class RunContext:
    """What the layouts of one run depend on. The coordinator and the sites each have their own."""

    method: Method
    roles: Roles
    signature: Signature
    settings: FederationSettings
    is_a_baseline: bool = False  # of one site alone, which may lack what the others have
    _update: tuple[Layout, dict[str, Shape]] | None = field(default=None, init=False)

    def update_layout(self, weights: Tensors) -> tuple[Layout, dict[str, Shape]]:
        """Returns the layout of a round's update, and the shapes that its quantised parts state."""
        if not self._update:
            _, upload = dry_round(self.method, weights.only(self.roles.shared))
            upload = quantised(upload) if self.settings.compress else upload
            reply = Tensors.join(upload=upload, averaged=weights.only(self.roles.averaged), loss=0)
            self._update = layout_of(reply), shapes_in(reply)
        return self._update


def layout_of(tensors: Tensors) -> Layout:
    return {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in tensors.items()}


def doubles(**shapes: Shape) -> Layout:
    return {name: (shape, torch.float64) for name, shape in shapes.items()}


def integers(**shapes: Shape) -> Layout:
    return {name: (shape, torch.int64) for name, shape in shapes.items()}


def octets(**lengths: int) -> Layout:
    return {name: ((length,), torch.uint8) for name, length in lengths.items()}

"""Pooling: it makes one vector for each example out of the encoder's maps."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from oncofed.models.encoder import Encoder
from oncofed.models.settings import PoolingName


class Pooling(nn.Module):
    name: ClassVar[PoolingName]
    stages: ClassVar[tuple[int, ...]]  # of the encoder that it reads, counted back from the end

    def forward(self, maps: list[Tensor], encoder: Encoder) -> Tensor:
        """Returns (examples, features)."""
        raise NotImplementedError


class Last(Pooling):
    """The backbone's own pooling of its last stage, with any layers that it has after that."""

    name, stages = "last", ()

    def forward(self, maps: list[Tensor], encoder: Encoder) -> Tensor:
        return encoder.backbone.forward_head(maps[0])


class Multiscale(Pooling):
    """The means of the last three stages. The middle ones carry the texture of tissue."""

    name, stages = "multiscale", (-3, -2, -1)

    def forward(self, maps: list[Tensor], encoder: Encoder) -> Tensor:
        return torch.cat([stage.mean((2, 3)) for stage in maps], dim=1)


class Peaks(Pooling):
    """The means and maxima of two middle stages, since a small lesion barely moves a mean."""

    name, stages = "peaks", (-3, -2)

    def forward(self, maps: list[Tensor], encoder: Encoder) -> Tensor:
        means = [stage.mean((2, 3)) for stage in maps]
        return torch.cat(means + [stage.amax((2, 3)) for stage in maps], dim=1)


POOLINGS: dict[str, type[Pooling]] = {kind.name: kind for kind in (Last, Multiscale, Peaks)}

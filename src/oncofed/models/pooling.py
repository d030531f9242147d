"""Pooling: it makes one vector for each example out of the encoder's maps."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from oncofed.models.backbones import Backbone
from oncofed.models.encoder import Encoder, TokenEncoder
from oncofed.models.settings import PoolingName

_NARROW = 512


class Pooling(nn.Module):
    name: ClassVar[PoolingName]
    stages: ClassVar[tuple[int, ...]]  # of the encoder that it reads, counted back from the end

    def encoder_of(self, backbone: Backbone) -> Encoder:
        return Encoder(backbone, self.stages)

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


class Tokens(Pooling):
    """A transformer's class token and mean patch, at half, three quarters and all of its depth.

    A wide one is read at its end alone, since the head's sums grow with the square of its inputs.
    """

    name = "tokens"

    def encoder_of(self, backbone: Backbone) -> Encoder:
        depth = len(backbone.feature_info)
        before_the_end = {depth // 2, depth // 4, 0} if backbone.num_features <= _NARROW else {0}
        return TokenEncoder(backbone, sorted(-1 - blocks for blocks in before_the_end))

    def forward(self, maps: list[Tensor], encoder: Encoder) -> Tensor:
        return torch.cat([stage.float().mean((2, 3)) for stage in maps], dim=1)


POOLINGS: dict[str, type[Pooling]] = {kind.name: kind for kind in (Last, Multiscale, Peaks, Tokens)}

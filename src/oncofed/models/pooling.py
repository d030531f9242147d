"""Pooling: it makes one vector for each example out of the encoder's maps."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from oncofed.models.encoder import Backbone, Encoder, PatchEncoder, TokenEncoder, has_tokens
from oncofed.models.settings import PoolingName

_NARROW = 512


class Pooling(nn.Module):
    """Makes one vector for each example from the maps of the stages that it names."""

    name: ClassVar[PoolingName]
    stages: ClassVar[tuple[int, ...]]  # of the encoder that it reads, counted back from the end
    needs_tokens: ClassVar[bool] = False  # which only a transformer has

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

    name, needs_tokens = "tokens", True

    def encoder_of(self, backbone: Backbone) -> Encoder:
        depth = len(backbone.feature_info)
        before_the_end = {depth // 2, depth // 4, 0} if backbone.num_features <= _NARROW else {0}
        return TokenEncoder(backbone, sorted(-1 - blocks for blocks in before_the_end))

    def forward(self, maps: list[Tensor], encoder: Encoder) -> Tensor:
        return torch.cat([stage.float().mean((2, 3)) for stage in maps], dim=1)


class Depths(Pooling):
    """A transformer's class token, and its patches' mean and spread, at each quarter of its depth.

    The spread tells an even lesion from a mottled one of the same mean.
    """

    name, needs_tokens = "depths", True

    def encoder_of(self, backbone: Backbone) -> Encoder:
        depth = len(backbone.feature_info)
        return TokenEncoder(backbone, sorted({-1 - n * depth // 4 for n in range(4)}))

    def forward(self, maps: list[Tensor], encoder: Encoder) -> Tensor:
        parts = []
        for stage in maps:
            means, patches = stage.float().mean((2, 3)), stage[:, stage.shape[1] // 2 :].float()
            gaps = patches - means[:, stage.shape[1] // 2 :, None, None]
            parts += [means, root_of(gaps.square().mean((2, 3)))]
        return torch.cat(parts, dim=1)


def root_of(variances: Tensor) -> Tensor:
    """Returns standard deviations whose gradient is finite, even at zero."""
    return (variances + 1e-12).sqrt()


class Lesions(Pooling):
    """Leaves one map of patches, which a `Finder` then pools.

    It joins two middle stages: for a transformer of twelve blocks, the seventh and the ninth. Later
    ones know more of objects, and less of a mass's edge.

    These were tried on mammograms, and gained too little: flipped views, equalised contrast, a
    finer grid, a second look at crops, and a finder with a hidden layer.
    """

    name: ClassVar[PoolingName] = "lesions"
    stages = -3, -2
    twelfths: ClassVar[tuple[int, ...]] = (5, 3)  # of a transformer's depth, back from its end
    has_spread: ClassVar[bool] = False  # the head also reads the spread of the tissue's patches

    def encoder_of(self, backbone: Backbone) -> Encoder:
        if has_tokens(backbone):
            depth = len(backbone.feature_info)
            return PatchEncoder(backbone, sorted({-1 - n * depth // 12 for n in self.twelfths}))
        return super().encoder_of(backbone)

    def forward(self, maps: list[Tensor], encoder: Encoder) -> Tensor:
        return torch.cat([on_grid(stage.float(), maps[-1]) for stage in maps], dim=1)


class Masses(Lesions):
    """The same for a finder that has seen no real lesion.

    It finds fewer of them, so the head is given more of the whole breast. DINOv2-base does no
    better here than DINOv2-small.
    """

    name, twelfths, has_spread = "masses", (7, 5, 3), True


def on_grid(maps: Tensor, coarser: Tensor) -> Tensor:
    """Averages the maps over the cells of a coarser map."""
    rows, columns = coarser.shape[2:]
    down, across = -(-maps.shape[2] // rows), -(-maps.shape[3] // columns)
    if (down * rows, across * columns) != maps.shape[2:]:  # ONNX has no adaptive pooling
        maps = nn.functional.interpolate(maps, (down * rows, across * columns), mode="bilinear")
    return nn.functional.avg_pool2d(maps, (down, across)) if down * across > 1 else maps


POOLINGS: dict[str, type[Pooling]] = {
    kind.name: kind for kind in (Last, Multiscale, Peaks, Tokens, Depths, Lesions, Masses)
}

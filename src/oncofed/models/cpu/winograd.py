"""A 3 × 3 convolution whose weight gradient takes a quarter of the multiplications.

On a processor that gradient costs twice the convolution itself. Winograd's F(4 × 4, 3 × 3) (Lavin
and Gray, 2016) turns it into 36 matrix products. The output is PyTorch's own, to the last bit.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

_TILE, _PATCH = 4, 6  # a tile of output, and the input that it reads
_POINTS = torch.tensor([0, 1, -1, 2, -2], dtype=torch.float64)
_FEWEST_TILES = 32  # below this the transforms cost more than they save
_TILES_AT_ONCE = 256  # keeps the transformed tiles in the cache
_SMALL_MAP = 49  # pixels


def _evaluation(terms: int) -> Tensor:
    """Returns the matrix that evaluates a polynomial at the points and at infinity."""
    return torch.cat([_POINTS[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])


def _both_ways(matrix: Tensor) -> Tensor:
    matrix = matrix.contiguous()
    return torch.kron(matrix, matrix).float()


_OF_INPUT = _both_ways(_evaluation(_PATCH).inverse().T)
_OF_GRADIENT = _both_ways(_evaluation(_TILE))
_TO_KERNEL = _both_ways(_evaluation(3))


def suits(conv: nn.Module) -> bool:
    return (
        type(conv) is nn.Conv2d
        and (conv.kernel_size, conv.stride, conv.padding) == ((3, 3), (1, 1), (1, 1))
        and (conv.dilation, conv.groups, conv.padding_mode) == ((1, 1), 1, "zeros")
        and conv.bias is None
        and min(conv.in_channels, conv.out_channels) >= 64
    )


def convolve(conv: nn.Conv2d, maps: Tensor) -> Tensor:
    images, _, height, width = maps.shape
    is_bfloat16 = torch.is_autocast_enabled("cpu")
    if is_bfloat16 and height * width <= _SMALL_MAP and conv.weight.requires_grad:
        return _OnSmallMaps.apply(maps.bfloat16(), conv.weight.bfloat16())
    if images * height * width < _FEWEST_TILES * _TILE**2 or is_bfloat16:
        return conv2d(maps, conv.weight, padding=1)
    return _Convolution.apply(maps, conv.weight)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(maps, weight)
        return conv2d(maps, weight, padding=1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (maps, weight), (wants_maps, wants_weight) = ctx.saved_tensors, ctx.needs_input_grad
        ones, wanted = [1, 1], [wants_maps, False, False]
        of_maps, *_ = torch.ops.aten.convolution_backward(
            gradient, maps, weight, None, ones, ones, ones, False, [0, 0], 1, wanted
        )
        return of_maps, weight_gradient(maps, gradient) if wants_weight else None


def weight_gradient(maps: Tensor, gradient: Tensor) -> Tensor:
    """Returns the gradient of the convolution's weight, from its input and output gradient."""
    (_, inputs, height, width), outputs = maps.shape, gradient.shape[1]
    down, across = -height % _TILE, -width % _TILE
    tiles = (height + down) * (width + across) // _TILE**2
    at_once = max(1, _TILES_AT_ONCE // tiles)
    total = maps.new_zeros(_PATCH**2, outputs, inputs)
    for chunk, upstream in zip(maps.split(at_once), gradient.split(at_once), strict=True):
        patches = _transformed(pad(chunk, (1, 1 + across, 1, 1 + down)), _PATCH, _OF_INPUT)
        upstream = pad(upstream, (0, across, 0, down)) if down or across else upstream
        total.baddbmm_(_transformed(upstream, _TILE, _OF_GRADIENT).mT, patches)
    kernels = _TO_KERNEL.T @ total.flatten(1)
    return kernels.view(3, 3, outputs, inputs).permute(2, 3, 0, 1)


def _transformed(maps: Tensor, side: int, transform: Tensor) -> Tensor:
    """Cuts maps into tiles and transforms each, giving (36, tiles, channels)."""
    tiles = maps.unfold(2, side, _TILE).unfold(3, side, _TILE).permute(0, 2, 3, 4, 5, 1)
    tiles = tiles.reshape(-1, side**2, maps.shape[1])
    return torch.bmm(transform.expand(len(tiles), -1, -1), tiles).transpose(0, 1)


class _OnSmallMaps(_Convolution):
    """The weight gradient as one plain product, in bfloat16: too coarse for the transforms.

    That product is quick only on small maps.
    """

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (maps, weight), ones = ctx.saved_tensors, [1, 1]
        wanted = [ctx.needs_input_grad[0], False, False]
        of_maps, _, _ = torch.ops.aten.convolution_backward(
            gradient, maps, weight, None, ones, ones, ones, False, [0, 0], 1, wanted
        )
        padded = pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        patches = padded.unfold(1, 3, 1).unfold(2, 3, 1).permute(0, 1, 2, 4, 5, 3)
        rows = gradient.permute(0, 2, 3, 1).flatten(0, 2)
        of_weight = rows.T @ patches.reshape(len(rows), -1)
        return of_maps, of_weight.view(len(weight), 3, 3, -1).permute(0, 3, 1, 2)

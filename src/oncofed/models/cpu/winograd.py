"""A 3 × 3 convolution that takes a quarter of the multiplications while it trains.

Winograd's F(4 × 4, 3 × 3) (Lavin and Gray, 2016) transforms each 6 × 6 patch of the input, so that
the convolution becomes 36 matrix products, and transforms their results back into a 4 × 4 tile of
the output. Both gradients work in the same way. Scores still use PyTorch's own convolution.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product, starmap
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

_TILE, _PATCH = 4, 6  # a tile of output, and the input that it reads
_POINTS = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64)
_FEWEST_TILES = 32  # below this the transforms cost more than they save
# With AVX-512, the direct sum over fewer channels is the quicker.
_FEWEST_CHANNELS = 128 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 64
_TILES_AT_ONCE = 128  # for each thread, which keeps the transformed tiles in the cache
_MOST_TILES_IN_A_SPAN = 4  # a transform's cost for each pixel grows with the span
_SMALL_MAP = 49  # pixels


def _evaluation(terms: int) -> Tensor:
    """Returns the matrix that evaluates a polynomial at the points and at infinity."""
    return torch.cat([_POINTS[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])


_OF_PATCH, _OF_TILE = _evaluation(_PATCH).inverse().T, _evaluation(_TILE)
_OF_KERNEL = torch.kron(_evaluation(3), _evaluation(3)).float()


def suits(conv: nn.Module) -> bool:
    return (
        type(conv) is nn.Conv2d
        and (conv.kernel_size, conv.stride, conv.padding) == ((3, 3), (1, 1), (1, 1))
        and (conv.dilation, conv.groups, conv.padding_mode) == ((1, 1), 1, "zeros")
        and conv.bias is None
        and min(conv.in_channels, conv.out_channels) >= _FEWEST_CHANNELS
    )


def convolve(conv: nn.Conv2d, maps: Tensor) -> Tensor:
    images, _, height, width = maps.shape
    is_bfloat16 = torch.is_autocast_enabled("cpu")
    if is_bfloat16 and height * width <= _SMALL_MAP and conv.weight.requires_grad:
        return _OnSmallMaps.apply(maps.bfloat16(), conv.weight.bfloat16())
    n_tiles = images * math.ceil(height / _TILE) * math.ceil(width / _TILE)
    pays = n_tiles >= _FEWEST_TILES and min(height, width) > 1
    if is_bfloat16 or not (conv.training and pays):
        return conv2d(maps, conv.weight, padding=1)
    return Convolution.apply(maps, conv.weight)


class Convolution(torch.autograd.Function):
    """The convolution of float32 maps, with a padding of one, as an autograd function."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(maps, weight)
        output, kernels = _empty_maps(maps, len(weight)), _transformed_kernels(weight).mT
        for patches, tiles in _windows(maps):
            tiles.write(patches.read(maps) @ kernels, output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Convolves the gradient with the flipped kernels, and correlates it with the maps."""
        (maps, weight), (wants_maps, wants_weight) = ctx.saved_tensors, ctx.needs_input_grad
        of_maps = total = None
        if wants_maps:
            of_maps = _empty_maps(maps, maps.shape[1])
            kernels = _transformed_kernels(weight, flipped=True)
        for patches, tiles in _windows(maps):
            upstream = patches.read(gradient)
            if of_maps is not None:
                tiles.write(upstream @ kernels, of_maps)
            if wants_weight:
                factors = upstream.mT, tiles.read(maps)
                total = torch.bmm(*factors) if total is None else total.baddbmm_(*factors)
        if total is None:
            return of_maps, None
        of_weight = _OF_KERNEL.flip(1).T @ total.transpose(0, 1)
        return of_maps, of_weight.unflatten(1, (3, 3)).permute(0, 3, 1, 2)


def _empty_maps(like: Tensor, channels: int) -> Tensor:
    images, _, height, width = like.shape
    return torch.empty(images, channels, height, width, memory_format=torch.channels_last)


def _transformed_kernels(weight: Tensor, *, flipped: bool = False) -> Tensor:
    """Returns (36, outputs, inputs)."""
    transform = _OF_KERNEL.flip(1) if flipped else _OF_KERNEL
    kernels = weight.detach().permute(0, 2, 3, 1).flatten(1, 2)
    return torch.bmm(transform.expand(len(kernels), -1, -1), kernels).transpose(0, 1)


@dataclass(frozen=True)
class _Span:
    """A run of tiles along one side of a map, and one matrix that transforms them all."""

    pixels: slice
    matrix: Tensor  # (6 points × tiles, pixels). The padding's columns are left out.


@cache
def _spans(length: int, most_tiles: int, *, of_patches: bool) -> list[_Span]:
    n_tiles = -(-length // _TILE)
    n_spans = -(-n_tiles // most_tiles)
    transform, margin = (_OF_PATCH, 1) if of_patches else (_OF_TILE, 0)
    spans = []
    for first, last in pairwise(n_tiles * number // n_spans for number in range(n_spans + 1)):
        shifts = range(0, _TILE * (last - first), _TILE)
        banded = torch.stack([pad(transform, (shift, shifts[-1] - shift)) for shift in shifts], 1)
        start = _TILE * first - margin
        pixels = slice(max(start, 0), min(_TILE * last + margin, length))
        inside = banded[..., pixels.start - start : pixels.stop - start]
        spans.append(_Span(pixels, inside.flatten(0, 1).float().contiguous()))
    return spans


@dataclass(frozen=True)
class _Window:
    """A rectangle of tiles, or of their patches."""

    down: _Span
    across: _Span

    def read(self, maps: Tensor) -> Tensor:
        """Transforms this part of the maps, giving (36, tiles of all images, channels)."""
        columns = maps[:, :, self.down.pixels, self.across.pixels].permute(3, 2, 0, 1).flatten(2)
        width = len(columns)
        half = torch.bmm(self.down.matrix.expand(width, -1, -1), columns)
        rows = half.view(width, _PATCH, -1).transpose(0, 1)
        whole = torch.bmm(self.across.matrix.expand(_PATCH, -1, -1), rows)
        return whole.view(_PATCH**2, -1, maps.shape[1])

    def write(self, transformed: Tensor, maps: Tensor) -> None:
        """Applies the transpose of `read`, and puts the result into this part of the maps."""
        part = maps[:, :, self.down.pixels, self.across.pixels].permute(3, 2, 0, 1)
        rows = transformed.view(_PATCH, len(self.across.matrix), -1)
        half = rows.new_empty(len(part), _PATCH, rows.shape[2])
        for point in range(_PATCH):
            torch.mm(self.across.matrix.T, rows[point], out=half[:, point])
        columns = half.view(len(part), len(self.down.matrix), -1)
        whole = torch.bmm(self.down.matrix.T.expand(len(part), -1, -1), columns)
        part.copy_(whole.view(part.shape))


def _windows(maps: Tensor) -> Iterator[tuple[_Window, _Window]]:
    """Covers the maps with windows, each as patches and as tiles."""
    n_images, _, height, width = maps.shape
    tiles_of_an_image = _TILES_AT_ONCE * torch.get_num_threads() / n_images
    side = min(math.ceil(tiles_of_an_image**0.5), _MOST_TILES_IN_A_SPAN)

    def cover(*, of_patches: bool) -> Iterator[_Window]:
        spans = (_spans(length, side, of_patches=of_patches) for length in (height, width))
        return starmap(_Window, product(*spans))

    return zip(cover(of_patches=True), cover(of_patches=False), strict=True)


class _OnSmallMaps(torch.autograd.Function):
    """The weight gradient as one plain product, in bfloat16: too coarse for the transforms.

    That product is quick only on small maps.
    """

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(maps, weight)
        return conv2d(maps, weight, padding=1)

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

"""A depthwise convolution whose gradients stay on oneDNN's fast paths.

oneDNN falls back on code that is ten to twenty times slower for the weight gradient of a kernel
wider than 3 or than the maps, and in bfloat16 for the input gradient under a stride. The output is
PyTorch's own.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad


def suits(conv: nn.Conv2d, maps: Tensor) -> bool:
    side, stride = conv.kernel_size[0], conv.stride[0]
    return (
        conv.groups == conv.in_channels == conv.out_channels
        and side in (3, 5)
        and stride in (1, 2)
        and ((side, stride) != (3, 1) or _is_tiny(maps))
        and (conv.kernel_size, conv.stride) == ((side, side), (stride, stride))
        and (conv.padding, conv.dilation, conv.padding_mode) == ((side // 2,) * 2, (1, 1), "zeros")
    )


def _is_tiny(maps: Tensor) -> bool:
    return min(maps.shape[2:]) < 3


class Convolution(torch.autograd.Function):
    """The depthwise convolution as an autograd function. The bias, if any, gets no gradient."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.stride, weight = stride, weight.to(maps.dtype)
        return conv2d(maps, weight, bias, stride, weight.shape[-1] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), stride = ctx.saved_tensors, ctx.stride
        weight, margin = weight.to(maps.dtype), weight.shape[-1] // 2
        of_maps = of_weight = None
        if ctx.needs_input_grad[0] and stride > 1 and maps.dtype == torch.bfloat16:
            spread = torch.zeros_like(maps)
            spread[..., ::stride, ::stride] = gradient
            of_maps = conv2d(spread, weight.flip(2, 3), None, 1, margin, groups=len(weight))
        elif ctx.needs_input_grad[0]:
            of_maps = _gradient(0, gradient, maps, weight, stride, margin)
        if ctx.needs_input_grad[1] and margin == 1 and _is_tiny(maps):
            of_weight = _gradient(1, gradient, pad(maps, (1, 1, 1, 1)), weight, stride, 0)
        elif ctx.needs_input_grad[1] and margin == 1:
            of_weight = _gradient(1, gradient, maps, weight, stride, margin)
        elif ctx.needs_input_grad[1]:
            of_weight = _of_wide_kernel(gradient, maps, stride)
        return of_maps, of_weight, None, None


def _gradient(
    which: int, gradient: Tensor, maps: Tensor, weight: Tensor, stride: int, margin: int
) -> Tensor:
    """Returns PyTorch's own gradient of the maps (`which` is 0) or of the weight (1)."""
    layout = [stride] * 2, [margin] * 2, [1, 1], False, [0, 0], len(weight)
    wanted = [which == 0, which == 1, False]
    return torch.ops.aten.convolution_backward(gradient, maps, weight, None, *layout, wanted)[which]


def _of_wide_kernel(gradient: Tensor, maps: Tensor, stride: int) -> Tensor:
    """Returns a 5 × 5 kernel's gradient as four 3 × 3 corners, each from shifted, padded maps."""
    images, channels, height, width = maps.shape
    canvas = maps.new_zeros(images + 1, height + 4, width + 4, channels).permute(0, 3, 1, 2)
    canvas[:-1, :, 2:-2, 2:-2] = maps
    gradient = pad(gradient, (0, 2 // stride, 0, 2 // stride))  # zeros hide what wraps around
    corner, kernel = maps.new_empty(channels, 1, 3, 3), maps.new_empty(channels, 1, 5, 5)
    for down in (0, 2):
        for across in (0, 2):
            offset = (down * (width + 4) + across) * channels
            shifted = canvas.as_strided(canvas[:-1].shape, canvas.stride(), offset)
            part = _gradient(1, gradient, shifted, corner, stride, 0)
            kernel[..., down : down + 3, across : across + 3] = part
    return kernel

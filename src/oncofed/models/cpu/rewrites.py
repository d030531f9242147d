"""Cheaper ways for a processor to compute a model's layers. Each differs only in its rounding.

MobileNet and EfficientNet spend their time moving wide feature maps through memory, so theirs
save passes over those maps.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from oncofed.models.cpu import depthwise, winograd

# Each convolution of timm's inverted residual block, and the BatchNorm that follows it.
_PAIRS = {"conv_pw": "bn1", "conv_dw": "bn2", "conv_pwl": "bn3"}
_NARROW = 64  # input channels, beyond which their covariance costs more than BatchNorm
_FEW_PIXELS = 1024  # in a batch, up to which a plain product beats oneDNN's 1 × 1 convolution


def rewrite(model: nn.Module) -> None:
    """Changes how layers run on a processor, and none of their names or weights."""
    from timm.layers import BatchNormAct2d  # slow, and a model of slides is never rewritten

    from oncofed.models.cpu import resnet

    if is_rewritten(model):
        return
    for module in model.modules():
        if type(module) is nn.ReLU6 and module.inplace:
            module.forward = _ReLU6.apply  # type: ignore[method-assign]
        elif winograd.suits(module):
            module.forward = partial(winograd.convolve, module)  # type: ignore[arg-type]
        elif type(module).__name__ == "InvertedResidual":
            for first, second in _PAIRS.items():
                conv, norm = getattr(module, first, None), getattr(module, second, None)
                if type(conv) is nn.Conv2d and type(norm) is BatchNormAct2d and conv.bias is None:
                    conv.forward = partial(_convolve_and_normalise, conv, norm)  # type: ignore[method-assign]
                    norm.forward = partial(_activate, norm)  # type: ignore[method-assign]
    for module in model.modules():
        resnet.rewrite(module)


def is_rewritten(model: nn.Module) -> bool:
    return any("forward" in vars(module) for module in model.modules())


class _ReLU6(torch.autograd.Function):
    """ReLU6 without PyTorch's copy of the input: the output tells as well where it was clipped."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, owns_gradient: bool = False) -> Tensor:
        """owns_gradient: it comes fresh from a convolution, and so may be written over."""
        ctx.mark_dirty(maps.clamp_(0, 6))
        ctx.save_for_backward(maps)
        ctx.owns_gradient = owns_gradient
        return maps

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (maps,) = ctx.saved_tensors
        # In the maps' layout, or the BatchNorm before a global pooling takes ten times as long.
        into = gradient if ctx.owns_gradient else torch.empty_like(maps)
        return torch.ops.aten.hardtanh_backward(gradient, maps, 0, 6, grad_input=into), None


def _convolve_and_normalise(conv: nn.Conv2d, norm: Any, maps: Tensor) -> Tensor:
    """Applies BatchNorm as a scale and a shift within the convolution, where it costs nothing."""
    if not norm.training:
        mean, variance = norm.running_mean, norm.running_var
    elif _widens(conv) and not torch.is_autocast_enabled("cpu"):
        mean, variance = _statistics(conv, norm, maps)
    else:
        return nn.BatchNorm2d.forward(norm, _convolve(conv, maps, conv.weight, None))
    scale = norm.weight * (variance + norm.eps).rsqrt()
    weight = conv.weight * scale[:, None, None, None]
    shift = norm.bias - scale * mean
    return _BiasGradient.apply(_convolve(conv, maps, weight, shift.detach()), shift)


def _convolve(conv: nn.Conv2d, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if depthwise.suits(conv, maps):
        return depthwise.Convolution.apply(maps, weight, bias, conv.stride[0])
    if conv.training and _is_pointwise(conv) and maps[:, 0].numel() <= _FEW_PIXELS:
        return linear(maps.permute(0, 2, 3, 1), weight.flatten(1), bias).permute(0, 3, 1, 2)
    return conv._conv_forward(maps, weight, bias)


def _activate(norm: Any, maps: Tensor) -> Tensor:
    maps = norm.drop(maps)
    return _ReLU6.apply(maps, True) if type(norm.act) is nn.ReLU6 else norm.act(maps)


def _is_pointwise(conv: nn.Conv2d) -> bool:
    return (conv.kernel_size, conv.stride, conv.groups) == ((1, 1), (1, 1), 1)


def _widens(conv: nn.Conv2d) -> bool:
    return _is_pointwise(conv) and conv.in_channels <= min(_NARROW, conv.out_channels // 4)


class _BiasGradient(torch.autograd.Function):
    """The gradient of a bias that has been added already. oneDNN's takes four times as long."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, bias: Tensor) -> Tensor:
        ctx.mark_dirty(maps)
        return maps

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, gradient.flatten(2).mT.sum(dim=1).sum(dim=0, dtype=torch.float32)


def _statistics(conv: nn.Conv2d, norm: Any, maps: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the batch statistics of a 1 × 1 convolution's wide output, from its narrow input."""
    weight, pixels = conv.weight.flatten(1), maps.permute(0, 2, 3, 1).flatten(0, 2)
    centre, covariance = _Moments.apply(pixels)
    mean, variance = weight @ centre, (weight @ covariance * weight).sum(dim=1).clamp(min=0)
    with torch.no_grad():
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (len(pixels) / (len(pixels) - 1)), norm.momentum)
    return mean, variance


class _Moments(torch.autograd.Function):
    """The mean and covariance of rows, with a gradient that is one matrix product."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        mean = rows.mean(dim=0)
        ctx.save_for_backward(centred := rows - mean)
        return mean, centred.T @ centred / len(rows)

    @staticmethod
    def backward(ctx: Any, of_mean: Tensor, of_covariance: Tensor) -> Tensor:
        (centred,) = ctx.saved_tensors
        count = len(centred)
        return torch.addmm(of_mean / count, centred, (of_covariance + of_covariance.T) / count)

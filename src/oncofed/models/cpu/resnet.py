"""A ResNet's frozen layers, with fewer passes over their maps."""

from functools import partial
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn


def rewrite(module: Any) -> None:
    """Folds BatchNorm into a ResNet module's convolutions, and speeds up its max pooling.

    Call it after any other rewrite of the convolutions, which it falls back on.
    """
    if type(module) not in (ResNet, BasicBlock, Bottleneck):
        return
    for number in (1, 2, 3):
        conv, norm = getattr(module, f"conv{number}", None), getattr(module, f"bn{number}", None)
        if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and conv.bias is None:
            conv.forward = partial(_convolve, conv, norm, conv.forward, {})  # type: ignore[method-assign]
            norm.forward = partial(_normalise, conv, norm)  # type: ignore[method-assign]
    pool = getattr(module, "maxpool", None)
    if type(pool) is nn.MaxPool2d and (pool.kernel_size, pool.stride, pool.padding) == (3, 2, 1):
        pool.forward = _max_pool  # type: ignore[method-assign, assignment]


def _folds(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> bool:
    """Says whether to fold BatchNorm in: only in bfloat16, so that scores keep their last bits."""
    is_trained = torch.is_grad_enabled() and (
        conv.weight.requires_grad or norm.weight.requires_grad
    )
    return torch.is_autocast_enabled("cpu") and not (norm.training or is_trained)


def _convolve(
    conv: nn.Conv2d, norm: Any, original: Any, cached: dict[Any, Any], maps: Tensor
) -> Tensor:
    """Convolves with BatchNorm folded in. cached: the folded weights, until one changes."""
    if not _folds(conv, norm):
        cached.clear()  # a fused optimiser changes weights without raising their version
        return original(maps)
    parts = conv.weight, norm.weight, norm.bias, norm.running_mean, norm.running_var
    if (versions := tuple(part._version for part in parts)) not in cached:
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        folded = conv.weight * scale[:, None, None, None], norm.bias - scale * norm.running_mean
        cached.clear()
        cached[versions] = [tensor.detach().bfloat16() for tensor in folded]
    return conv._conv_forward(maps, *cached[versions])


def _normalise(conv: nn.Conv2d, norm: nn.BatchNorm2d, maps: Tensor) -> Tensor:
    return maps if _folds(conv, norm) else nn.BatchNorm2d.forward(norm, maps)


def _max_pool(maps: Tensor) -> Tensor:
    """Pools 3 × 3 with a stride of 2, without the indices that PyTorch finds for the gradient."""
    if maps.requires_grad:
        return nn.functional.max_pool2d(maps, 3, 2, 1)
    for _ in range(2):  # down, and then across
        pooled, between = (
            maps[:, :, ::2].clone(memory_format=torch.preserve_format),
            maps[:, :, 1::2],
        )
        for side in (pooled[:, :, : between.shape[2]], pooled[:, :, 1:]):
            torch.maximum(side, between[:, :, : side.shape[2]], out=side)
        maps = pooled.mT
    return maps.contiguous(memory_format=torch.channels_last)

"""Quantises tensors to four bits a value, and keeps the quantised step that made some weights.

What rounding loses is carried into the next round: the error feedback of Seide et al. (2014).
"""

import math

import torch
from torch import Tensor

from oncofed.base.tensors import Tensors

_BLOCK = 128  # values that share a scale; a smaller tensor stays exact
_LEVELS = 7  # on each side of zero
_CODES, _SCALES, _SHAPE = "#codes", "#scales", "#shape"


def quantised(tensors: Tensors) -> Tensors:
    """Encodes each large float32 tensor as its codes, its blocks' scales and its shape."""
    code: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        if tensor.dtype != torch.float32 or tensor.numel() < _BLOCK:
            code[name] = tensor
            continue
        flat = tensor.flatten()
        blocks = torch.nn.functional.pad(flat, (0, -len(flat) % _BLOCK)).view(-1, _BLOCK)
        scales = blocks.abs().amax(dim=1, keepdim=True) / _LEVELS
        steps = (blocks / scales).nan_to_num(0).round().clamp(-_LEVELS, _LEVELS)
        pairs = (steps + _LEVELS).to(torch.uint8).view(-1, 2)
        code[name + _CODES] = 16 * pairs[:, 0] + pairs[:, 1]
        code[name + _SCALES] = scales
        code[name + _SHAPE] = torch.tensor(tensor.shape)
    return Tensors(code)


def restored(code: Tensors) -> Tensors:
    """Undoes `quantised`, with the same bits on every machine. Other tensors pass unchanged."""
    tensors: dict[str, Tensor] = {}
    for key, tensor in code.items():
        if not key.endswith((_CODES, _SCALES, _SHAPE)):
            tensors[key] = tensor
        elif (name := key.removesuffix(_CODES)) != key:
            steps = torch.stack([tensor // 16, tensor % 16], dim=1).view(-1, _BLOCK).float()
            values, shape = (steps - _LEVELS) * code[name + _SCALES], code[name + _SHAPE].tolist()
            tensors[name] = values.flatten()[: math.prod(shape)].view(shape)
    return Tensors(tensors)


def shapes_in(code: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.tolist()) for name, tensor in code.items() if name.endswith(_SHAPE)}


def with_feedback(tensors: Tensors, residual: Tensors) -> tuple[Tensors, Tensors]:
    """Quantises the tensors plus the last residual, and returns the code and the new residual."""
    corrected = tensors + residual if residual else tensors
    code = quantised(corrected)
    return code, corrected - restored(code)


class SteppedWeights(Tensors):
    """Weights of which some are `before + restored(code)`. With those, the code is enough."""

    def __init__(self, others: Tensors, before: Tensors, code: Tensors) -> None:
        super().__init__(others | before + restored(code))
        self.before, self.code = before, code

    def follows(self, weights: Tensors) -> bool:
        """Says whether the step starts from the very tensors that `weights` holds."""
        return all(weights.get(name) is tensor for name, tensor in self.before.items())

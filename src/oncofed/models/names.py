"""The names under which a model's tensors are stored and sent, which no new layout may change."""

from collections.abc import Iterable
from typing import TypeVar

from torch import Tensor, nn

from oncofed.base.tensors import Tensors
from oncofed.models.covariates import DEVIATION, MEAN

HEAD_WEIGHT, HEAD_BIAS = "head.weight", "head.bias"
HEAD_TENSORS = (HEAD_WEIGHT, HEAD_BIAS, MEAN, DEVIATION)  # all that is not the encoder's
_Value = TypeVar("_Value")


def by_stored_name(pairs: Iterable[tuple[str, _Value]]) -> dict[str, _Value]:
    """Turns PyTorch's names, as `named_parameters` and the like give them, into stored ones."""
    return {name.removeprefix("encoder."): value for name, value in pairs}


def weights_of(model: nn.Module) -> Tensors:
    """Returns the model's own tensors, and not copies: writing to them changes it."""
    return Tensors(by_stored_name(model.state_dict().items()))


def as_head(weights: Tensor, bias: Tensor) -> Tensors:
    """Returns the head's tensors. A single row becomes two, whose outputs differ by that row's."""
    if weights.ndim > 1:
        return Tensors({HEAD_WEIGHT: weights.float(), HEAD_BIAS: bias.float()})
    halves = weights.new_tensor([-0.5, 0.5])
    return Tensors({HEAD_WEIGHT: halves.outer(weights).float(), HEAD_BIAS: (halves * bias).float()})

"""Tells replies whose numbers no images could give, on which the scores' formulas would fail."""

import torch
from torch import Tensor

from oncofed.base.tensors import Tensors
from oncofed.data.slides.kinds import MOST_FEATURES
from oncofed.federation import tasks
from oncofed.metrics import sums

_MOST = 10**8  # of anything that a site counts
_LARGEST = 1e100  # of any other number, so that sums and squares stay finite


def is_possible(task: tasks.Task, reply: Tensors) -> bool:
    """reply: finite, and in its layout. Any update is possible, and a lie may well be."""
    match task:
        case tasks.Enrol():
            counts = reply.without(["split_remainders"])
            width, *identity = reply["bags"].tolist()
            is_a_kind = width <= MOST_FEATURES and max(identity) < 16**6
            return (
                is_a_kind
                and _are_counts(*counts.values())
                and _within(reply["split_remainders"], _MOST)
            )
        case tasks.DescribeAppearance():
            return _within(reply["appearance"], _MOST) and _are_amounts(reply["appearance"][1])
        case tasks.SumCovariates() | tasks.SumTiles():
            is_moderate = _within(reply["sums"], _LARGEST) and _are_amounts(reply["squares"])
            return is_moderate and _are_counts(reply["counts"])
        case tasks.SumPatches():
            is_moderate = all(_within(tensor, _LARGEST) for tensor in reply.values())
            return is_moderate and _are_counts(reply["counts"])
        case tasks.TestMarks():
            films, *parts = reply["counts"].tolist()
            return _are_counts(reply["counts"]) and max(parts) <= films
        case tasks.SumFeatures():
            squares = reply["squares"].diagonal(dim1=1, dim2=2)
            is_moderate = all(_within(tensor, _LARGEST) for tensor in reply.values())
            return is_moderate and _are_counts(reply["counts"]) and _are_amounts(squares)
        case tasks.TryHeads() | tasks.Validate():
            histograms = reply["histograms"]
            balanced = reply.get("balanced", histograms)
            weighs_nothing = bool(balanced[histograms == 0].any())
            is_weighted = _within(balanced, _MOST) and not weighs_nothing
            counts = reply.without(["balanced", "moments", "losses"])
            return is_weighted and _are_counts(*counts.values()) and _are_amounts(balanced)
        case tasks.TestSubgroups():
            each = (
                Tensors({n: t[row] for n, t in reply.items()}) for row in range(len(reply["cells"]))
            )
            return all(_are_test_sums(own | {"histogram": own["coarse"][0]}) for own in each)
        case tasks.Test():
            return _are_test_sums(reply.without(["pairs"]))
        case tasks.Noised():
            return all(_within(tensor, _LARGEST) for tensor in reply.values())
    return True


def _are_test_sums(reply: Tensors) -> bool:
    if "confusion" in reply:
        each = sums.against_the_rest({name: tensor.numpy() for name, tensor in reply.items()})
        return (
            all(
                _are_test_sums(Tensors({n: torch.tensor(a) for n, a in own.items()}))
                for own in each
            )
            and _are_counts(reply["confusion"])
            and _are_amounts(reply["entropy"])
            and torch.equal(reply["confusion"].sum(dim=1), reply["cells"][0, :, 2:].sum(dim=1))
        )
    by_class = reply["cells"][0].view(2, 2).sum(dim=1)
    return (
        _are_counts(*reply.without(["losses"]).values())
        and _are_amounts(reply["losses"])
        and torch.equal(reply["histogram"].sum(dim=1), by_class)
        and torch.equal(reply["coarse"][0].sum(dim=1), by_class)
        and bool(reply["patients"].max() <= by_class.sum())
    )


def _are_counts(*tensors: Tensor) -> bool:
    return all(((tensor >= 0) & (tensor <= _MOST) & (tensor % 1 == 0)).all() for tensor in tensors)


def _are_amounts(tensor: Tensor) -> bool:
    return bool(((tensor >= 0) & (tensor <= _LARGEST)).all())


def _within(tensor: Tensor, limit: float) -> bool:
    return bool((tensor.abs() <= limit).all())

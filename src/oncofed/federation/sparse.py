"""Validation histograms as they travel: only the bins that hold an image."""

from oncofed.base.tensors import Tensors
from oncofed.data.settings import MOST_CLASSES
from oncofed.metrics.histogram import BINS

_HISTOGRAMS = ("histograms", "balanced")
_MOST_HEADS = 100


def packed(reply: Tensors) -> Tensors:
    if not reply.keys() >= set(_HISTOGRAMS):
        return reply
    flat = reply.only(_HISTOGRAMS).map(lambda tensor: tensor.flatten())
    (bins,) = ((flat["histograms"] != 0) | (flat["balanced"] != 0)).nonzero(as_tuple=True)
    return reply | flat.map(lambda tensor: tensor[bins]) | {"bins": bins.int()}


def unpacked(reply: Tensors) -> Tensors:
    if "bins" not in reply:
        return reply
    heads, *class_axis = reply["losses"].shape[:2]
    shape = (
        min(heads, _MOST_HEADS),
        *(min(classes, MOST_CLASSES) for classes in class_axis),
        2,
        BINS,
    )
    bins = reply["bins"].long()
    whole = reply.only(_HISTOGRAMS).map(
        lambda values: values.new_zeros(shape).flatten().index_put((bins,), values).view(shape)
    )
    return reply.without(["bins"]) | whole

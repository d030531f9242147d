"""Validation histograms as they travel: only the bins that hold an image."""

from oncofed.base.tensors import Tensors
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
    heads, bins = min(len(reply["losses"]), _MOST_HEADS), reply["bins"].long()
    whole = reply.only(_HISTOGRAMS).map(
        lambda own: own.new_zeros(heads * 2 * BINS).index_put((bins,), own).view(heads, 2, BINS)
    )
    return reply.without(["bins"]) | whole

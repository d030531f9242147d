"""The coordinate-wise median of the sites' updates, which a minority of sites cannot drag far.

Yin et al., 2018, "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates",
https://arxiv.org/abs/1803.01498

It needs at least three sites to outvote one, and holds all their updates in memory at once. It
guards only the rounds: round 0, validation and the test are still sums that one site can spoil.
"""

from oncofed.algorithms.contract import LocalWork, Method, Server, Total
from oncofed.base.tensors import Tensors


class Median(Method):
    """Every site counts the same, since one that lies could lie about its size too."""

    title = "Median"
    needs_single_updates = True
    sites_needed = 3

    def upload(self, work: LocalWork, memory: Tensors, next_memory: Tensors) -> Tensors:
        return Tensors.join(delta=work.delta)

    def step(self, server: Server, total: Total) -> Server:
        deltas = [single.upload.part("delta") for single in total.singles]
        return Server(server.weights + _median(deltas))

    def average(self, total: Total) -> Tensors:
        return _median([single.upload / single.images for single in total.singles])


def _median(sets: list[Tensors]) -> Tensors:
    """Returns the median of each entry. Of an even number, it is the mean of the middle two."""
    middle = slice((len(sets) - 1) // 2, len(sets) // 2 + 1)
    return Tensors.stack(sets).map(lambda stack: stack.sort(dim=0).values[middle].mean(dim=0))

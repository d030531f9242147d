"""FedDyn (Acar et al., 2021): each site learns a linear term that cancels its own drift."""

from dataclasses import dataclass

from oncofed.algorithms.contract import Correction, LocalWork, Server, Total
from oncofed.algorithms.fedavg import FedAvg
from oncofed.tensors import Tensors


@dataclass(frozen=True)
class FedDyn(FedAvg):
    sites_remember = True
    alpha: float

    def start(self, weights: Tensors) -> Server:
        return Server(weights, weights.zeros())

    def correction(self, broadcast: Tensors, memory: Tensors) -> Correction:
        return Correction(pull=self.alpha, offset=-memory)

    def remember(self, memory: Tensors, work: LocalWork) -> Tensors:
        return memory - self.alpha * work.delta

    def step(self, server: Server, total: Total) -> Server:
        # Over all enrolled images, not this round's, so that absent sites keep their share.
        drift = server.memory - self.alpha / total.enrolled_images * total.sums.part("delta")
        return Server(server.weights + total.mean_delta - drift / self.alpha, drift)

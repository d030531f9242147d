"""FedDyn: each site learns a linear term that cancels its own drift.

Acar et al., 2021, "Federated Learning Based on Dynamic Regularization",
https://arxiv.org/abs/2111.04263
"""

from pydantic import Field

from oncofed.algorithms.contract import Correction, LocalWork, Method, Server, Total
from oncofed.base.tensors import Tensors


class FedDyn(Method):
    title = "FedDyn"
    alpha: float = Field(0.01, gt=0, description="the strength α of its regulariser.")

    def start(self, weights: Tensors) -> Server:
        return Server(weights, weights.zeros())

    def start_site(self, weights: Tensors) -> Tensors:
        return weights.zeros()

    def correction(self, broadcast: Tensors, memory: Tensors) -> Correction:
        return Correction(pull=self.alpha, offset=-memory)

    def remember(self, memory: Tensors, work: LocalWork) -> Tensors:
        return memory - self.alpha * work.delta

    def step(self, server: Server, total: Total) -> Server:
        # Over all enrolled images, not this round's, so that absent sites keep their share.
        drift = server.memory - self.alpha / total.enrolled_images * total.sums.part("delta")
        return Server(server.weights + total.mean_delta - drift / self.alpha, drift)

"""FedAvgM: FedAvg with momentum on the server.

Hsu et al., 2019, "Measuring the Effects of Non-Identical Data Distribution for Federated Visual
Classification", https://arxiv.org/abs/1909.06335
"""

from pydantic import Field

from oncofed.algorithms.contract import Method, Server, Total
from oncofed.base.tensors import Tensors


class FedAvgM(Method):
    title = "FedAvgM"
    server_lr: float | None = Field(
        None, gt=0, description="the server's step size; 1 unless given."
    )
    server_momentum: float = Field(0.9, ge=0, lt=1, description="the decay of the mean update.")

    def start(self, weights: Tensors) -> Server:
        return Server(weights, weights.zeros())

    def step(self, server: Server, total: Total) -> Server:
        velocity = self.server_momentum * server.memory + total.mean_delta
        return Server(server.weights + (self.server_lr or 1.0) * velocity, velocity)

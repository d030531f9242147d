"""FedAvgM (Hsu et al., 2019): FedAvg with momentum on the server."""

from dataclasses import dataclass

from oncofed.algorithms.contract import Server, Total
from oncofed.algorithms.fedavg import FedAvg
from oncofed.tensors import Tensors


@dataclass(frozen=True)
class FedAvgM(FedAvg):
    server_lr: float
    beta: float

    def start(self, weights: Tensors) -> Server:
        return Server(weights, weights.zeros())

    def step(self, server: Server, total: Total) -> Server:
        velocity = self.beta * server.memory + total.mean_delta
        return Server(server.weights + self.server_lr * velocity, velocity)

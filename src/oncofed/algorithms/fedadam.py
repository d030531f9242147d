"""FedAdam and FedYogi (Reddi et al., 2021): the server adapts its step for each weight."""

from dataclasses import dataclass

import torch

from oncofed.algorithms.contract import Server, Total
from oncofed.algorithms.fedavg import FedAvg
from oncofed.tensors import Tensors


@dataclass(frozen=True)
class FedAdam(FedAvg):
    server_lr: float
    beta1: float
    beta2: float
    tau: float

    def start(self, weights: Tensors) -> Server:
        return Server(weights, Tensors.join(m=weights.zeros(), v=weights.zeros()))

    def second_moment(self, v: Tensors, square: Tensors) -> Tensors:
        return self.beta2 * v + (1 - self.beta2) * square

    def step(self, server: Server, total: Total) -> Server:
        delta = total.mean_delta
        m = self.beta1 * server.memory.part("m") + (1 - self.beta1) * delta
        v = self.second_moment(server.memory.part("v"), delta * delta)
        weights = server.weights + self.server_lr * m / (v.map(torch.sqrt) + self.tau)
        return Server(weights, Tensors.join(m=m, v=v))


@dataclass(frozen=True)
class FedYogi(FedAdam):
    def second_moment(self, v: Tensors, square: Tensors) -> Tensors:
        return v - (1 - self.beta2) * square * (v - square).map(torch.sign)

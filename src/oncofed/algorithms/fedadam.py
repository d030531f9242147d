"""FedAdam and FedYogi: the server adapts its step for each weight.

Reddi et al., 2021, "Adaptive Federated Optimization", https://arxiv.org/abs/2003.00295
"""

from pydantic import Field

from oncofed.algorithms.contract import Method, Server, Total
from oncofed.base.tensors import Tensors


class FedAdam(Method):
    title = "FedAdam"
    lr: float  # the run's own
    server_lr: float | None = Field(
        None, gt=0, description="the server's step size; lr unless given."
    )
    server_momentum: float = Field(0.9, ge=0, lt=1, description="the decay of the mean update.")
    server_beta2: float = Field(0.99, ge=0, lt=1, description="the decay of the squared update.")
    server_tau: float | None = Field(
        None, gt=0, description="added to the divisor; server_lr / 10 unless given."
    )

    def start(self, weights: Tensors) -> Server:
        return Server(weights, Tensors.join(m=weights.zeros(), v=weights.zeros()))

    def second_moment(self, v: Tensors, square: Tensors) -> Tensors:
        return self.server_beta2 * v + (1 - self.server_beta2) * square

    def step(self, server: Server, total: Total) -> Server:
        # An adaptive server moves each weight by about its rate, however small the sites' updates.
        rate = self.server_lr or self.lr
        tau = self.server_tau or rate / 10
        delta = total.mean_delta
        m = self.server_momentum * server.memory.part("m") + (1 - self.server_momentum) * delta
        v = self.second_moment(server.memory.part("v"), delta * delta)
        weights = server.weights + rate * m / (v.map(lambda t: t.sqrt()) + tau)
        return Server(weights, Tensors.join(m=m, v=v))


class FedYogi(FedAdam):
    title = "FedYogi"

    def second_moment(self, v: Tensors, square: Tensors) -> Tensors:
        return v - (1 - self.server_beta2) * square * (v - square).map(lambda t: t.sign())

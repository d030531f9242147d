"""SCAFFOLD (Karimireddy et al., 2020): control variates swap a site's own pull for the mean pull.

A site's control is the paper's option I (its full gradient) or the mean of its raw minibatch
gradients. Under plain SGD the latter is exactly option II. Option II's own formula infers that
mean from how far the weights moved, which is wrong under Adam and diverges with momentum.
"""

from dataclasses import dataclass

from oncofed.algorithms.contract import Correction, LocalWork, Server, Total
from oncofed.algorithms.fedavg import FedAvg
from oncofed.tensors import Tensors


@dataclass(frozen=True)
class Scaffold(FedAvg):
    sites_remember = True
    server_lr: float
    full_gradient: bool

    @property
    def wants_mean_gradient(self) -> bool:
        return not self.full_gradient

    def start(self, weights: Tensors) -> Server:
        return Server(weights, weights.zeros())

    def broadcast(self, server: Server) -> Tensors:
        return server.memory

    def correction(self, broadcast: Tensors, memory: Tensors) -> Correction:
        return Correction(offset=broadcast - memory)

    def remember(self, memory: Tensors, work: LocalWork) -> Tensors:
        return work.full_gradient() if self.full_gradient else work.mean_gradient

    def upload(self, work: LocalWork, memory: Tensors, next_memory: Tensors) -> Tensors:
        change = next_memory - memory
        return Tensors.join(delta=work.images * work.delta, control=work.images * change)

    def step(self, server: Server, total: Total) -> Server:
        # Over all enrolled images, so that this stays the mean of every site's control.
        control = server.memory + total.sums.part("control") / total.enrolled_images
        return Server(server.weights + self.server_lr * total.mean_delta, control)

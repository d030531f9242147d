"""FedAvg (McMahan et al., 2017): the sites' updates, averaged by their numbers of images.

Every other method overrides some of these steps, which a round takes in this order.
"""

from dataclasses import dataclass
from typing import ClassVar

from oncofed.algorithms.contract import Correction, LocalWork, Server, Total
from oncofed.tensors import Tensors


@dataclass(frozen=True)
class FedAvg:
    sites_remember: ClassVar[bool] = False

    @property
    def wants_mean_gradient(self) -> bool:
        return False

    def start(self, weights: Tensors) -> Server:
        return Server(weights)

    def broadcast(self, server: Server) -> Tensors:
        """What sites need besides the weights."""
        return Tensors()

    def correction(self, broadcast: Tensors, memory: Tensors) -> Correction:
        return Correction()

    def remember(self, memory: Tensors, work: LocalWork) -> Tensors:
        """The site's next memory. It starts at zero where `sites_remember`."""
        return memory

    def upload(self, work: LocalWork, memory: Tensors, next_memory: Tensors) -> Tensors:
        """Tensors that the server only ever sees added up."""
        return Tensors.join(delta=work.images * work.delta)

    def step(self, server: Server, total: Total) -> Server:
        return Server(server.weights + total.mean_delta)

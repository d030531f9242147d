"""SCAFFOLD: control variates swap a site's own pull for the mean pull.

Karimireddy et al., 2020, "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning",
https://arxiv.org/abs/1910.06378

A site's control is the paper's option I (its full gradient) or the mean of its raw minibatch
gradients. Under plain SGD the latter is exactly option II. Option II's own formula infers that
mean from how far the weights moved, which is wrong under Adam and diverges with momentum.
"""

from typing import Annotated, Literal

from pydantic import Field

from oncofed.algorithms.contract import Correction, LocalWork, Method, Server, Total
from oncofed.base.settings import AnyCase
from oncofed.base.tensors import Tensors


class Scaffold(Method):
    title = "SCAFFOLD"
    wants_mean_gradient = True
    control: Annotated[Literal["mean-gradient", "full-gradient"], AnyCase] = Field(
        "mean-gradient", description="how a site measures its control variate."
    )
    server_lr: float | None = Field(
        None, gt=0, description="the server's step size; 1 unless given."
    )

    def start(self, weights: Tensors) -> Server:
        return Server(weights, weights.zeros())

    def start_site(self, weights: Tensors) -> Tensors:
        return weights.zeros()

    def broadcast(self, server: Server) -> Tensors:
        return server.memory

    def correction(self, broadcast: Tensors, memory: Tensors) -> Correction:
        return Correction(offset=broadcast - memory)

    def remember(self, memory: Tensors, work: LocalWork) -> Tensors:
        return work.full_gradient() if self.control == "full-gradient" else work.mean_gradient

    def upload(self, work: LocalWork, memory: Tensors, next_memory: Tensors) -> Tensors:
        change = next_memory - memory
        return Tensors.join(delta=work.images * work.delta, control=work.images * change)

    def step(self, server: Server, total: Total) -> Server:
        # Over all enrolled images, so that this stays the mean of every site's control.
        control = server.memory + total.sums.part("control") / total.enrolled_images
        return Server(server.weights + (self.server_lr or 1.0) * total.mean_delta, control)

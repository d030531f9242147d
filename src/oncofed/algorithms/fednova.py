"""FedNova: updates are averaged per step, so a site gains no weight by taking more steps.

Wang et al., 2020, "Tackling the Objective Inconsistency Problem in Heterogeneous Federated
Optimization", https://arxiv.org/abs/2007.07481
"""

from oncofed.algorithms.contract import LocalWork, Method, Server, Total
from oncofed.base.tensors import Tensors


def effective_steps(steps: float, momentum: float) -> float:
    """Returns the total weight of a round's gradients in its update.

    Exact for SGD. Adam has no exact value, and the plain count serves as a heuristic.
    """
    return (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)


class FedNova(Method):
    title = "FedNova"

    def upload(self, work: LocalWork, memory: Tensors, next_memory: Tensors) -> Tensors:
        steps = effective_steps(work.steps, work.momentum)
        return Tensors.join(delta=work.images / steps * work.delta, steps=work.images * steps)

    def step(self, server: Server, total: Total) -> Server:
        mean_steps = total.sums.number("steps") / total.images
        return Server(server.weights + mean_steps * total.mean_delta)

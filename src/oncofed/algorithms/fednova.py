"""FedNova (Wang et al., 2020): updates are averaged per step, so more steps win no more say."""

from dataclasses import dataclass

from oncofed.algorithms.contract import LocalWork, Server, Total
from oncofed.algorithms.fedavg import FedAvg
from oncofed.tensors import Tensors


def effective_steps(steps: float, momentum: float) -> float:
    """The total weight of a round's gradients in its update.

    Exact for SGD. Adam has no exact value, and the plain count serves as a heuristic.
    """
    return (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)


@dataclass(frozen=True)
class FedNova(FedAvg):
    def upload(self, work: LocalWork, memory: Tensors, next_memory: Tensors) -> Tensors:
        steps = effective_steps(work.steps, work.momentum)
        return Tensors.join(delta=work.images / steps * work.delta, steps=work.images * steps)

    def step(self, server: Server, total: Total) -> Server:
        mean_steps = total.sums.number("steps") / total.images
        return Server(server.weights + mean_steps * total.mean_delta)

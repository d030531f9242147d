"""Three formulas as the aggregation study prints them. None is the method that it names.

They are here to repeat that study. Its FedDyn, the penalty λ‖w − x‖², is FedProx with μ = 2λ.
"""

from dataclasses import dataclass

from oncofed.algorithms.contract import LocalWork, Server, Total
from oncofed.algorithms.fedavg import FedAvg
from oncofed.tensors import Tensors


@dataclass(frozen=True)
class PrintedScaffold(FedAvg):
    """x += mean(Δᵢ + cᵢ − c). The controls cancel, which leaves FedAvg with equal weights."""

    def say(self, work: LocalWork) -> float:
        return 1

    def upload(self, work: LocalWork, memory: Tensors, next_memory: Tensors) -> Tensors:
        return Tensors.join(delta=self.say(work) * work.delta, say=self.say(work))

    def step(self, server: Server, total: Total) -> Server:
        return Server(server.weights + total.sums.part("delta") / total.sums.number("say"))


@dataclass(frozen=True)
class PrintedFedNova(PrintedScaffold):
    """Sites weigh by their numbers of steps, which adds to the bias that FedNova removes."""

    def say(self, work: LocalWork) -> float:
        return work.steps

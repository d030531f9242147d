"""Three formulas as the aggregation study prints them. None is the method that it names.

They are here to repeat that study.
"""

from pydantic import Field

from oncofed.algorithms.contract import Correction, LocalWork, Method, Server, Total
from oncofed.base.tensors import Tensors


class PrintedScaffold(Method):
    """x += mean(Δᵢ + cᵢ − c). The controls cancel, which leaves FedAvg with equal weights."""

    title = "SCAFFOLD as printed"

    def site_weight(self, work: LocalWork) -> float:
        return 1

    def upload(self, work: LocalWork, memory: Tensors, next_memory: Tensors) -> Tensors:
        return Tensors.join(
            delta=self.site_weight(work) * work.delta, weight=self.site_weight(work)
        )

    def step(self, server: Server, total: Total) -> Server:
        return Server(server.weights + total.sums.part("delta") / total.sums.number("weight"))


class PrintedFedNova(PrintedScaffold):
    """Sites weigh by their numbers of steps, which adds to the bias that FedNova removes."""

    title = "FedNova as printed"

    def site_weight(self, work: LocalWork) -> float:
        return work.steps


class PrintedFedDyn(Method):
    """The penalty λ‖w − x‖², which is FedProx with μ = 2λ."""

    title = "FedDyn as printed"
    alpha: float = Field(0.01, gt=0, description="its λ.")

    def correction(self, broadcast: Tensors, memory: Tensors) -> Correction:
        return Correction(pull=2 * self.alpha)

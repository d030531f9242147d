"""FedProx (Li et al., 2020): the penalty (μ/2)·‖w − x‖² keeps each site near the global model."""

from dataclasses import dataclass

from oncofed.algorithms.contract import Correction
from oncofed.algorithms.fedavg import FedAvg
from oncofed.tensors import Tensors


@dataclass(frozen=True)
class FedProx(FedAvg):
    mu: float

    def correction(self, broadcast: Tensors, memory: Tensors) -> Correction:
        return Correction(pull=self.mu)

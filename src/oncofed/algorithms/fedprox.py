"""FedProx: the penalty (μ/2)·‖w − x‖² keeps each site near the global model.

Li et al., 2020, "Federated Optimization in Heterogeneous Networks",
https://arxiv.org/abs/1812.06127
"""

from pydantic import Field

from oncofed.algorithms.contract import Correction, Method
from oncofed.base.tensors import Tensors


class FedProx(Method):
    title = "FedProx"
    mu: float = Field(0.01, ge=0, description="the pull towards the global model.")

    def correction(self, broadcast: Tensors, memory: Tensors) -> Correction:
        return Correction(pull=self.mu)

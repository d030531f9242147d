"""Settings that choose the method and its constants."""

from typing import Annotated, Literal

from pydantic import Field

from oncofed.settings import AnyCase, Settings

MethodName = Literal[
    "fedavg",
    "fedprox",
    "fednova",
    "feddyn",
    "scaffold",
    "fedavgm",
    "fedadam",
    "fedyogi",
    "fednova-printed",
    "feddyn-printed",
    "scaffold-printed",
]
READ_BY = {
    "mu": ("fedprox",),
    "alpha": ("feddyn", "feddyn-printed"),
    "control": ("scaffold",),
    "server_lr": ("scaffold", "fedavgm", "fedadam", "fedyogi"),
    "server_momentum": ("fedavgm", "fedadam", "fedyogi"),
    "server_beta2": ("fedadam", "fedyogi"),
    "server_tau": ("fedadam", "fedyogi"),
}


def matters_to(method: str, setting: str) -> bool:
    return method in READ_BY.get(setting, (method,))


class MethodSettings(Settings):
    method: Annotated[MethodName, AnyCase] = Field("fedavg", description="The aggregation method.")
    mu: float = Field(0.01, ge=0, description="FedProx: the pull towards the global model.")
    alpha: float = Field(
        0.01, gt=0, description="FedDyn: its regulariser's strength; λ if printed."
    )
    control: Annotated[Literal["mean-gradient", "full-gradient"], AnyCase] = Field(
        "mean-gradient", description="SCAFFOLD: how a site measures its control variate."
    )
    server_lr: float | None = Field(
        None,
        gt=0,
        description="The server's step size: 1 for SCAFFOLD and FedAvgM, and lr for FedAdam and "
        "FedYogi, unless given.",
    )
    server_momentum: float = Field(
        0.9, ge=0, lt=1, description="FedAvgM, FedAdam, FedYogi: the decay of the mean update."
    )
    server_beta2: float = Field(
        0.99, ge=0, lt=1, description="FedAdam, FedYogi: the decay of the squared update."
    )
    server_tau: float | None = Field(
        None,
        gt=0,
        description="FedAdam, FedYogi: added to the divisor; server_lr / 10 unless given.",
    )

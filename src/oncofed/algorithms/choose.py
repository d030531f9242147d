"""From settings to a method."""

from oncofed.algorithms.fedadam import FedAdam, FedYogi
from oncofed.algorithms.fedavg import FedAvg
from oncofed.algorithms.fedavgm import FedAvgM
from oncofed.algorithms.feddyn import FedDyn
from oncofed.algorithms.fednova import FedNova
from oncofed.algorithms.fedprox import FedProx
from oncofed.algorithms.printed import PrintedFedNova, PrintedScaffold
from oncofed.algorithms.scaffold import Scaffold
from oncofed.algorithms.settings import MethodName, MethodSettings


def choose_method(settings: MethodSettings, local_lr: float) -> FedAvg:
    plain_lr = settings.server_lr or 1.0
    # An adaptive server moves each weight by about its rate, however small the sites' updates.
    rate = settings.server_lr or local_lr
    adaptive = (
        rate,
        settings.server_momentum,
        settings.server_beta2,
        settings.server_tau or rate / 10,
    )
    methods: dict[MethodName, FedAvg] = {
        "fedavg": FedAvg(),
        "fedprox": FedProx(settings.mu),
        "fednova": FedNova(),
        "feddyn": FedDyn(settings.alpha),
        "scaffold": Scaffold(plain_lr, full_gradient=settings.control == "full-gradient"),
        "fedavgm": FedAvgM(plain_lr, settings.server_momentum),
        "fedadam": FedAdam(*adaptive),
        "fedyogi": FedYogi(*adaptive),
        "fednova-printed": PrintedFedNova(),
        "feddyn-printed": FedProx(2 * settings.alpha),
        "scaffold-printed": PrintedScaffold(),
    }
    return methods[settings.method]

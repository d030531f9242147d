"""Sites with the loss s·(x − b)²/2, run through the real site, training loop and coordinator."""

from dataclasses import dataclass

import numpy as np
import torch

from oncofed.algorithms.choose import choose_method
from oncofed.federation import tasks
from oncofed.federation.coordinator import Coordinator
from oncofed.federation.site import Site
from oncofed.federation.transport import InProcess
from oncofed.study import Study
from oncofed.tensors import Tensors
from oncofed.training.learner import Learner


@dataclass
class Bowl:
    """Stands where a site's images would."""

    images: int
    curvature: float = 0
    centre: float = 0
    steps: int = 0
    identity = ""

    def __len__(self):
        return self.images

    @property
    def labels(self):
        return np.zeros(self.images, int)


def problem(name, scale=1):
    curvatures, steps = {
        "A": ((1, 4), (20, 20)),
        "B": ((1, 1), (2, 20)),
        "one step": ((1, 4), (1, 1)),
    }[name]
    return [
        Bowl(3, scale * curvatures[0], 0, steps[0]),
        Bowl(1, scale * curvatures[1], 1, steps[1]),
    ]


class BowlLearner(Learner):
    def __init__(self, study):
        model = torch.nn.ParameterDict({"x": torch.zeros((), dtype=torch.float64)})
        super().__init__(model, study, torch.device("cpu"))

    def _epoch(self, bowl, random):
        def step():
            x = self.model["x"]
            distance = x.item() - bowl.centre
            x.grad = x.new_tensor(bowl.curvature * distance)
            return x.new_tensor(bowl.curvature * distance**2 / 2)

        return [(bowl.images / bowl.steps, step)] * bowl.steps


class Federation:
    def __init__(self, folder, bowls, **settings):
        plain = {"recipe": "paper", "optimizer": "sgd", "lr": 0.01, "mu": 1, "alpha": 1}
        study = Study(**plain | settings)
        learner, method = BowlLearner(study), choose_method(study, study.lr)
        self.sites = [
            Site(str(i), bowl, Bowl(0), learner, method, folder / str(i), 0)
            for i, bowl in enumerate(bowls)
        ]
        self.coordinator = Coordinator(
            InProcess(self.sites), method, learner.roles, study, folder / "s", adjusted_loss=False
        )
        self.state = self.coordinator.start(learner.read())

    def run(self, rounds):
        """x after each round."""
        path = []
        for _ in range(rounds):
            self.state = self.coordinator.round(self.state)
            path.append(self.state.last.weights.number("x"))
        return path

    def memories(self):
        states = [site._state(self.state.last.accepted) for site in self.sites]
        return [state.number("memory/x") if state else 0 for state in states]


class Scripted:
    """A transport whose sites' replies to `Train` are changed on the way."""

    def __init__(self, inner, change):
        self.inner, self.change, self.sites = inner, change, inner.sites

    def ask(self, task, sites):
        for site, reply in self.inner.ask(task, sites):
            changed = self.change(site, task, reply) if isinstance(task, tasks.Train) else reply
            yield site, Tensors(changed)

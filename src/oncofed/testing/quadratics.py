"""Sites whose loss is a quadratic, run through the real site, training loop and coordinator."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.roster import enrol
from oncofed.federation.coordinator.rounds import Coordinator
from oncofed.federation.in_process import InProcess
from oncofed.federation.layouts import RunContext
from oncofed.federation.site.disclosure import SplitImages
from oncofed.federation.site.site import Site
from oncofed.models.classifier import Classifier
from oncofed.models.signature import PLAIN
from oncofed.study.schema import Study, method_of
from oncofed.training.learner import Learner
from oncofed.training.local import Step


@dataclass(frozen=True)
class Bowl:
    """A stand-in for a site's images, with the quadratic loss curvature·‖x − centre‖²/2."""

    images: int
    curvature: float = 0
    centre: float = 0
    steps: int = 0  # in a round
    identity = ""

    def __len__(self) -> int:
        return self.images

    @property
    def labels(self) -> np.ndarray:
        return np.zeros(self.images, int)

    @property
    def groups(self) -> np.ndarray:
        return np.arange(self.images)

    def only(self, chosen: np.ndarray) -> "Bowl":
        return replace(self, images=int(chosen.sum()))


class _BowlLearner(Learner):
    def __init__(self, study: Study, shapes: Mapping[str, tuple[int, ...]]) -> None:
        weights = {name: torch.zeros(shape, dtype=torch.float64) for name, shape in shapes.items()}
        model = cast(Classifier, nn.ParameterDict(weights))
        model.signature = PLAIN
        super().__init__(model, study, torch.device("cpu"))

    def _epoch(
        self, examples: Examples, random: np.random.Generator, counts: np.ndarray | None = None
    ) -> Iterator[tuple[int, Step]]:
        bowl = cast(Bowl, examples)

        def step() -> Tensor:
            loss = torch.zeros((), dtype=torch.float64)
            for weight in self._parameters.values():
                distance = weight.detach() - bowl.centre
                weight.grad = bowl.curvature * distance
                loss += (weight.grad * distance).sum() / 2
            return loss

        # The images of a step weigh its gradient, and need not be a whole number.
        return iter([(cast(int, bowl.images / bowl.steps), step)] * bowl.steps)


class Quadratics:
    """A federation of bowls, whose weights start at zero."""

    def __init__(
        self,
        folder: Path,
        bowls: Sequence[Bowl],
        shapes: Mapping[str, tuple[int, ...]],
        **settings: Any,
    ) -> None:
        study = Study(**{"recipe": "paper", "optimizer": "sgd", "lr": 0.01} | settings)
        learner, method = _BowlLearner(study, shapes), method_of(study)
        self.sites = []
        for number, bowl in enumerate(bowls):
            images = cast(SplitImages, {"train": bowl, "validation": Bowl(0), "test": Bowl(0)})
            self.sites.append(
                Site(str(number), images, learner, method, folder / str(number), study)
            )
        self.aggregator = Aggregator(
            InProcess(self.sites), RunContext(method, learner.roles, PLAIN, study)
        )
        self.coordinator = Coordinator(self.aggregator, enrol(self.aggregator), adjusted_loss=False)
        self.state = self.coordinator.start(learner.read())

    def run(self, rounds: int) -> list[Tensors]:
        """Runs that many more rounds, and returns the weights after each."""
        path = []
        for _ in range(rounds):
            self.state = self.coordinator.round(self.state)
            path.append(self.state.last.weights)
        return path

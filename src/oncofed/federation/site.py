"""A site: the only thing that touches its images, labels and paths during a run."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from oncofed.algorithms.contract import LocalWork
from oncofed.algorithms.fedavg import FedAvg
from oncofed.algorithms.ridge import moments
from oncofed.data.examples import Examples
from oncofed.federation import tasks
from oncofed.federation.checkpoint import DAMAGED
from oncofed.federation.withholding import is_disclosed
from oncofed.metrics.histogram import histogram
from oncofed.seeds import derive, stream
from oncofed.tensor_file import read_tensors, write_tensors
from oncofed.tensors import Tensors
from oncofed.training import inference
from oncofed.training.hardware import seeded
from oncofed.training.learner import Learner
from oncofed.training.local import train_locally


@dataclass(frozen=True)
class Site:
    """It is never given its test images. Between tasks, all its state is on disk."""

    name: str
    training: Examples
    validation: Examples
    learner: Learner
    method: FedAvg
    folder: Path
    seed: int
    minimum: int = 0  # images of a class, below which its sums are withheld

    def answer(self, task: tasks.Task) -> Tensors:
        learner = self.learner
        match task:
            case tasks.Describe():
                counts = [np.bincount(e.labels, None, 2) for e in (self.training, self.validation)]
                return Tensors(
                    {
                        "counts": torch.tensor(np.array(counts)),
                        "minimum": torch.tensor(self.minimum),
                    }
                )
            case tasks.MeasureStatistics(weights):
                learner.load(weights)
                with seeded(self._seed(0, "dropout"), learner.device):
                    learner.measure_statistics(self.training, stream(self._seed(0, "batches")))
                return len(self.training) * learner.read(learner.roles.averaged)
            case tasks.SumFeatures(weights):
                learner.load(weights)
                lots = inference.features(learner.model, self.training, learner.advance)
                sums = moments(lots, learner.model.head.in_features)
                is_withheld = sums["counts"] < self.minimum
                for tensor in sums.values():
                    tensor[is_withheld] = 0
                return sums
            case tasks.TryHeads(weights, heads):
                learner.load(weights)
                lots = inference.features(learner.model, self.validation, learner.advance)
                rows = [(heads.weights @ lot.T + heads.biases[:, None]).numpy() for _, lot in lots]
                return self._summary(np.hstack([np.zeros((len(heads.biases), 0)), *rows]))
            case tasks.Validate(weights, accepted):
                learner.load(self.own_model(weights, accepted))
                return self._summary(inference.logits(learner.model, self.validation)[None])
            case tasks.Train():
                return self._train(task)

    def own_model(self, weights: Tensors, accepted: tasks.Accepted) -> Tensors:
        """The global model, with this site's BatchNorm layers if it keeps its own."""
        return (
            weights | self._state(accepted).part("local") if self.learner.roles.local else weights
        )

    def _train(self, task: tasks.Train) -> Tensors:
        learner, method, roles = self.learner, self.method, self.learner.roles
        state = self._state(task.accepted)
        start, images = task.weights.only(roles.shared), len(self.training)
        memory = state.part("memory") or (start.zeros() if method.sites_remember else Tensors())
        own_start = task.weights | state.part("local")

        def full_gradient() -> Tensors:
            learner.load(own_start)
            return learner.full_gradient(self.training, stream(self._seed(task.round, "gradient")))

        learner.load(own_start)
        with seeded(self._seed(task.round, "dropout"), learner.device):
            outcome = train_locally(
                learner.parameters(roles.shared),
                learner.parameters(roles.averaged).values(),
                learner.steps(self.training, stream(self._seed(task.round, "batches"))),
                method.correction(task.broadcast, memory),
                learner.settings,
                track_gradient=method.wants_mean_gradient,
            )
            delta, averaged = learner.read(roles.shared) - start, learner.read(roles.averaged)
            momentum = learner.settings.momentum
            work = LocalWork(
                delta, images, outcome.steps, momentum, outcome.mean_gradient, full_gradient
            )
            next_memory = method.remember(memory, work)
        self._propose(
            task, Tensors.join(memory=next_memory, local=averaged if roles.local else Tensors())
        )
        return Tensors.join(
            upload=method.upload(work, memory, next_memory),
            averaged=images * averaged,
            loss=images * outcome.loss,
        )

    def _summary(self, logits: np.ndarray) -> Tensors:
        """From (heads, validation images)."""
        chosen = is_disclosed(self.validation.labels, self.minimum)
        labels, logits = self.validation.labels[chosen], logits[:, chosen]
        with np.errstate(invalid="ignore"):  # a logit that is not finite shows in the loss
            losses = np.logaddexp(0, logits * (1 - 2 * labels)).sum(axis=1) + 0 * logits.sum(axis=1)
        counts = np.stack([histogram(row, labels) for row in np.nan_to_num(logits)])
        return Tensors({"histograms": torch.from_numpy(counts), "losses": torch.from_numpy(losses)})

    def _seed(self, round: int, purpose: str) -> int:
        return derive(self.seed, self.training.identity, round, purpose)

    def _state(self, accepted: tasks.Accepted) -> Tensors:
        has_state = self.method.sites_remember or (
            self.learner.roles.local and self.learner.roles.averaged
        )
        if not has_state or self.name not in accepted:
            return Tensors()
        return read_tensors(self._file(accepted[self.name]), DAMAGED)[0]

    def _propose(self, task: tasks.Train, state: Tensors) -> None:
        """Stores the next state beside the present one. It counts once a task names its round."""
        if not state:
            return
        rounds = (task.accepted.get(self.name, 0), task.still_needed.get(self.name, 0))
        for path in set(self.folder.glob("round-*")) - set(map(self._file, rounds)):
            if int(path.stem.removeprefix("round-")) < task.round:  # a task may come late
                path.unlink()
        write_tensors(self._file(task.round), state)

    def _file(self, round: int) -> Path:
        return self.folder / f"round-{round}.safetensors"

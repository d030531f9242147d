"""A site's answers under ε. Each rests on noisy counts, or is a sum that `release` then noises."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from oncofed.algorithms import private_head
from oncofed.base.seeds import stream
from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.examples import Examples
from oncofed.data.records import SPLITS
from oncofed.federation import tasks
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.layouts import layout_of
from oncofed.federation.site.release import SplitImages
from oncofed.federation.site.work import Site
from oncofed.metrics import noisy
from oncofed.models.names import weights_of
from oncofed.privacy.budget import SiteNoise, shares_of
from oncofed.privacy.withholding import ALL
from oncofed.training import outputs
from oncofed.training.hardware import seeded
from oncofed.training.local import Step
from oncofed.training.private import by_patient, clipped_sum, private_steps


def patients_in(images: SplitImages, classes: int) -> np.ndarray:
    """(splits, classes). One with images of two classes counts partly for each."""
    parts = (images[split] for split in SPLITS)
    return np.array([np.bincount(o.labels, shares_of(o.groups), classes) for o in parts], float)


@dataclass(frozen=True)
class PrivateSite(Site):
    @property
    def _noise(self) -> SiteNoise:
        assert self.disclosure.noise
        return self.disclosure.noise

    def _compute(self, task: tasks.Task, examples: Examples) -> Tensors:
        learner, noise = self.learner, self._noise
        if not self._is_well_formed(task):
            raise RefusalError(Code.BAD_MESSAGE)
        if isinstance(task, tasks.Noised):
            learner.load(task.weights)
        match task:
            case tasks.Enrol():
                told = from_numpy(counts=noise.counts, tallies=self.tallies)
                return super()._compute(task, examples) | told
            case tasks.SumDirections():
                width, classes = learner.model.head.in_features, self.signature.outputs
                return private_head.directions(self._weighted(examples), width, classes)
            case tasks.SumProducts():
                return private_head.products(self._weighted(examples), task.shrinks)
            case tasks.SumContrasts():
                counts, deviation = torch.tensor(noise.counts[0]), noise.budget.deviation("counts")
                rates = private_head.rates_at_site(task.rates, counts, deviation)
                return private_head.contrasts(self._weighted(examples), task.shrinks, rates)
            case tasks.SumGradients():
                patients, random = by_patient(examples), stream(self._seed(task.round, "batches"))
                with seeded(self._seed(task.round, "dropout"), learner.device):
                    clip_norm = self.settings.clip_norm
                    total = clipped_sum(learner, patients, noise.counts[0], clip_norm, random)
                return Tensors.join(gradient=total)
            case tasks.CountScores():
                is_as_it_began = learner.has_frozen_encoder or not noise.budget.rounds
                stored_as = learner.identity if is_as_it_began else None
                logits = outputs.logits(learner.model, examples, learner.advance, stored_as)
                weights = shares_of(examples.groups)
                found = noisy.counted(logits, examples.labels, weights, task.decision, task.bins)
                return from_numpy(**found)
        return super()._compute(task, examples)

    def _is_well_formed(self, task: tasks.Task) -> bool:
        """An odd shape could broadcast, and count a patient many times; or fail on some only."""
        if not isinstance(task, tasks.Noised | tasks.Train):
            return True
        width, named = self.learner.model.head.in_features, len(self.signature.classes)
        checks = [layout_of(task.weights) == layout_of(weights_of(self.learner.model))]
        if isinstance(task, tasks.SumProducts | tasks.SumContrasts):
            checks += [task.shrinks.shape[1:] == (width,), task.shrinks.dtype == torch.float64]
            checks += [task.shrinks.numel() <= (width + 1) * width]
        if isinstance(task, tasks.SumContrasts):
            checks += [task.rates.shape == (named or 2,), task.rates.dtype == torch.float64]
        if isinstance(task, tasks.CountScores):
            checks += [len(task.decision.shifts) == len(task.decision.thresholds) == named]
            checks += [task.bins in (noisy.COARSE, noisy.FINE)]
        if isinstance(task, tasks.Train):  # or one round could build on its own earlier draws
            checks += [task.accepted.get(self.name, 0) < task.round]
        return all(checks)

    def _weighted(self, examples: Examples) -> private_head.Batches:
        weights, done = torch.from_numpy(shares_of(examples.groups)), 0
        for labels, features in self._head_inputs(examples.stained(self.learner.settings.stain)):
            yield torch.from_numpy(labels), weights[done : done + len(labels)], features
            done += len(labels)

    def _steps(self, examples: Examples, round: int) -> tuple[Iterator[Step], int]:
        noise, random = self._noise, stream(self._seed(round, "batches"))
        source, clip_norm = noise.source(f"steps {round}"), self.settings.clip_norm
        steps = private_steps(self.learner, examples, noise, clip_norm, source, random)
        return steps, int(noise.counts[0] @ ~self._withheld("train")[:ALL])

    def _seed(self, round: int, purpose: str) -> int:
        """Not from the pictures, or one patient would change every other's draws."""
        return int(self._noise.source(f"{purpose} {round}").words(1)[0]) & (2**63 - 1)

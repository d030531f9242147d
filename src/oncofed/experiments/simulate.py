"""Runs one federation in this process, and predicts its sites' test images."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from oncofed.algorithms.fedavg import FedAvg
from oncofed.data.cache import Cache
from oncofed.data.examples import Examples
from oncofed.data.groups import gather
from oncofed.experiments.outcome import kept_of
from oncofed.experiments.partition import Partition
from oncofed.experiments.run_folder import check_not_shortened
from oncofed.federation.checkpoint import Snapshot, State
from oncofed.federation.coordinator import Coordinator
from oncofed.federation.site import Site
from oncofed.federation.transport import InProcess
from oncofed.metrics.scores import Predictions, concatenate
from oncofed.models.classifier import Classifier, build_classifier
from oncofed.progress import bar
from oncofed.study import Study
from oncofed.tensors import Tensors
from oncofed.training.inference import predict_images
from oncofed.training.learner import Learner
from oncofed.training.probes import choose_arithmetic, sound_arithmetic

STATE = "coordinator.safetensors"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Simulation:
    """A trained federation."""

    partition: Partition
    learner: Learner
    sites: dict[str, Site]  # by the name of each site of the partition that it holds
    state: State
    stopped_early: bool

    @property
    def kept(self) -> Snapshot:
        return kept_of(self.state, self.partition.study)

    def weights_at(self, name: str, model: Snapshot) -> Tensors:
        site = self.sites.get(name)
        return site.own_model(model.weights, model.accepted) if site else model.weights

    def kept_model_at(self, name: str) -> Classifier:
        self.learner.load(self.weights_at(name, self.kept))
        return self.learner.model

    def test(self, model: Snapshot, names: list[str] | None = None) -> Predictions:
        """The only use of test images. Rows come site by site, in each one's `Examples` order."""
        tests = {n: self.partition.examples([n], "test") for n in names or self.partition.sites}
        return self._predict(model, tests)

    def test_leakily(self) -> Predictions:
        partition = self.partition
        by_site = gather(partition.leaky, lambda image: image.site)
        return self._predict(
            self.kept, {n: partition.served(held, is_held_out=True) for n, held in by_site.items()}
        )

    def _predict(self, model: Snapshot, tests: dict[str, Examples]) -> Predictions:
        parts = []
        with bar("Testing", sum(map(len, tests.values()))) as advance:
            for name, examples in tests.items():
                self.learner.load(self.weights_at(name, model))
                parts.append(predict_images(self.learner.model, model.decision, examples, advance))
        return concatenate(parts)


def learner_for(
    study: Study, device: torch.device, cache: Cache, arithmetic: str | None = None
) -> Learner:
    model = build_classifier(study, *study.width_and_height, study.seed)
    model.freeze(study.frozen_stages)
    chosen = choose_arithmetic(arithmetic or study.arithmetic, device, cache)
    chosen = sound_arithmetic(chosen, study.arithmetic, model, *study.width_and_height, device)
    return Learner(model, study, device, chosen)


def simulate(
    title: str,
    members: dict[str, list[str]],
    partition: Partition,
    learner: Learner,
    method: FedAvg,
    initial: Tensors,
    folder: Path,
    is_hopeless: Callable[[State], bool] = lambda _: False,
) -> Simulation:
    """Trains, or goes on from the checkpoint in `folder`.

    members: the federation's sites, each made of one or more of the partition's.
    """
    study = partition.study
    sites = [
        Site(
            name,
            partition.examples(held, "train"),
            partition.examples(held, "validation"),
            learner,
            method,
            folder / f"site-{number}",
            study.seed,
            study.min_class_images,
        )
        for number, (name, held) in enumerate(members.items(), start=1)
    ]
    coordinator = Coordinator(
        InProcess(sites),
        method,
        learner.roles,
        study,
        folder / STATE,
        adjusted_loss=study.loss == "adjusted",
    )
    state = coordinator.resume()
    if state is None:
        passes = 2 if learner.roles.averaged else 1
        work = sum(passes * len(site.training) + len(site.validation) for site in sites)
        with bar(f"{title}: fitting the head", work) as learner.advance:
            state = coordinator.start(initial)
        _tell(state)
    elif state.last.round < study.rounds:
        log.info(f"{title}: going on after round {state.last.round}.")
    check_not_shortened(folder.parent, state.last.round, study)
    to_come = map(coordinator.participants, range(state.last.round + 1, study.rounds + 1))
    work = study.local_epochs * sum(coordinator.images[s] for sites in to_come for s in sites)
    with bar(f"{title}: training", work) as learner.advance:
        state = coordinator.run(state, _tell, is_hopeless)
    by_member = {held: site for site in sites for held in members[site.name]}
    return Simulation(partition, learner, by_member, state, state.last.round < study.rounds)


def _tell(state: State) -> None:
    if state.history:
        log.info(round_in_words(state))


def round_in_words(state: State) -> str:
    if not state.history:
        return ""
    record = state.history[-1]
    shown = {
        "training loss": record["train_loss"],
        "validation AUC": record["validation"]["auc"],
        "balanced accuracy": record["validation"]["balanced_accuracy"],
    }
    scores = "".join(f"{name} {value:.3f}, " for name, value in shown.items() if value is not None)
    return f"Round {record['round']}: {scores}{record['seconds']:.0f} s"

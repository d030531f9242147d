"""A federation whose sites all answer in this process, and lend one model to each other in turn."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from oncofed.algorithms.contract import Method
from oncofed.algorithms.fedavg import FedAvg
from oncofed.base.files import safe_name
from oncofed.base.grouping import gather
from oncofed.base.progress import bar, unwatched
from oncofed.base.seeds import derive
from oncofed.base.tensors import Tensors
from oncofed.data.account import DataAccount
from oncofed.data.examples import Examples
from oncofed.data.records import Image
from oncofed.federation import tasks
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.checkpoint import Snapshot, State
from oncofed.federation.coordinator.roster import Roster, enrol, with_appearances
from oncofed.federation.layouts import Layouts
from oncofed.federation.site.release import Disclosure
from oncofed.federation.site.work import Site
from oncofed.federation.transport import InProcess
from oncofed.metrics.intervals import scored
from oncofed.metrics.scores import Predictions, concatenate
from oncofed.models.classifier import Classifier
from oncofed.models.file import Metadata, write_model
from oncofed.privacy.withholding import trains
from oncofed.runs import folder as files
from oncofed.runs.federation import Federation, train_model
from oncofed.runs.folder import RunFolder
from oncofed.runs.learner import learner_for
from oncofed.runs.partition import Partition
from oncofed.runs.pictures import write_cases
from oncofed.runs.predictions import per_patient, write_predictions
from oncofed.runs.results.model import RunResults
from oncofed.runs.simulation.baselines import baselines
from oncofed.runs.testing import FromPredictions, Tester
from oncofed.study.schema import method_of
from oncofed.training.hardware import using
from oncofed.training.learner import Learner
from oncofed.training.probes import check_memory


@dataclass(eq=False)
class Simulation(Federation):
    kind = "train"
    round_log_level = logging.INFO

    title: str  # for progress bars
    partition: Partition
    members: Mapping[str, list[str]]  # each site, and those of the partition whose images it has
    learner: Learner
    method: Method
    initial: Tensors
    checkpoints: Path

    def __post_init__(self) -> None:
        study = self.study = self.partition.study
        self.model, self.roles = self.learner.model, self.learner.roles
        disclosure = Disclosure(study.min_class_images, predictions=True)
        images = {name: self.partition.by_split(held) for name, held in self.members.items()}
        # Stored states and models go by the numbers of the sites that train.
        trainers = [n for n, own in images.items() if trains(own["train"], disclosure.minimum)]
        self.numbers = {name: number for number, name in enumerate(trainers, start=1)}
        self._site_models: dict[str, str] = {}  # whom each of their files is for
        self.sites = {
            name: Site(
                name,
                own,
                self.learner,
                self.method,
                self.checkpoints / f"site-{self.numbers.get(name, 0)}",
                study.seed,
                disclosure,
                keep_model=partial(self._write_site_model, name),
            )
            for name, own in images.items()
        }
        layouts = Layouts(self.method, self.roles)
        self.aggregator = Aggregator(InProcess(self.sites.values()), layouts)

    def enrol(self) -> Roster:
        return with_appearances(enrol(self.aggregator), self.aggregator)

    def tester(self, roster: Roster) -> Tester:
        self._tester = FromPredictions(self.aggregator, roster, self.study.seed, self.working)
        return self._tester

    def account(self, roster: Roster) -> tuple[DataAccount, list[str]]:
        trained_on = f"{derive(0, *self.partition.seen):x}"
        account = self.partition.account.model_copy(update={"trained_on": trained_on})
        return account, self.partition.warnings

    @contextmanager
    def working(self, what: str, images: int) -> Iterator[None]:
        with bar(f"{self.title}: {what}", images) as self.learner.advance:
            yield
        self.learner.advance = unwatched

    def own_results(self, state: State) -> dict[str, Any]:
        kept, partition = state.kept(self.study.keep), self.partition
        predictions, seed = self._tester.predictions(kept), self.study.seed
        found: dict[str, Any] = {
            "patients": per_patient(self._tested_images, predictions, seed),
            "device": str(self.learner.device),
            "arithmetic": self.learner.arithmetic,
        }
        if partition.leaky:
            by_site = gather(partition.leaky, lambda image: image.site)
            leaky = [
                self.predict(site, kept, partition.served(images, is_held_out=True))
                for site, images in by_site.items()
            ]
            found["inflated"] = scored(concatenate(leaky), seed)
        if self.study.baselines:
            found["baselines"] = baselines(
                list(self.numbers), list(self.sites), predictions, self._baseline, seed
            )
        return found

    def write_own_files(self, results: RunResults, state: State, folder: RunFolder) -> RunResults:
        kept, images = state.kept(self.study.keep), self._tested_images
        predictions = self._tester.predictions(kept)
        write_predictions(folder / files.PREDICTIONS, images, predictions)
        if kept.round != state.last.round:
            of_last = self._tester.predictions(state.last)
            write_predictions(folder / files.LAST_PREDICTIONS, images, of_last)

        def model_at(site: str) -> Classifier:
            self.learner.load(self.sites[site].own_model(kept.weights, kept.accepted))
            return self.model

        changes: dict[str, Any] = {"models": results.models | self._site_models}
        if self.study.report_images:
            tests = [site.images["test"] for site in self.sites.values()]
            changes["cases"] = write_cases(tests, predictions, model_at, folder)
        self.partition.cache.trim()
        return results.model_copy(update=changes)

    def predict(self, site: str, model: Snapshot, examples: Examples) -> Predictions:
        """Predicts any images with one site's own model."""
        task = tasks.Predict(model.weights, model.accepted, model.decision)
        return self.sites[site].predict(task, examples)

    @property
    def _tested_images(self) -> list[Image]:
        """The test images, in the order of the predictions."""
        return [image for site in self.sites.values() for image in site.images["test"].images]

    def _write_site_model(self, site: str, weights: Tensors, metadata: Metadata) -> None:
        """Keeps a delivered model in the run folder, if it differs from the global one."""
        if self.roles.has_site_models and site in self.numbers:
            name = f"{files.SITE_MODELS}/{self.numbers[site]}-{safe_name(site)}.safetensors"
            role = self._site_models[name] = f"for {site} only"
            path = self.checkpoints.parent / name
            write_model(path, weights, metadata.model_copy(update={"role": role}))

    def _baseline(self, title: str, sites: list[str], place: str, tested: list[str]) -> Predictions:
        """Trains some sites' images as one site, and predicts the test images of `tested`."""
        alone = replace(
            self,
            title=title,
            members={title: sites},
            method=FedAvg(),
            checkpoints=self.checkpoints / place,
        )
        kept = train_model(alone, enrol(alone.aggregator)).kept(self.study.keep)
        parts = []
        for site in tested:
            model = kept if site in sites else replace(kept, accepted={})
            parts.append(alone.predict(title, model, self.partition.examples([site], "test")))
        return concatenate(parts)


@contextmanager
def simulating(
    title: str,
    partition: Partition,
    members: Mapping[str, list[str]],
    checkpoints: Path,
    arithmetic: str | None = None,
) -> Iterator[Simulation]:
    """Sets this machine up for the partition's study, and refuses a batch that cannot fit."""
    study = partition.study
    with using(study) as device:
        learner = learner_for(study, device, partition.cache, arithmetic)
        simulation = Simulation(
            title, partition, members, learner, method_of(study), learner.read(), checkpoints
        )
        largest = max(len(site.images["train"]) for site in simulation.sites.values())
        check_memory(learner, *study.width_and_height, min(study.batch_size, largest))
        yield simulation

"""A federation whose sites all answer in this process, and lend one model to each other in turn."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from oncofed.algorithms.contract import Method
from oncofed.base.files import safe_name
from oncofed.base.grouping import gather
from oncofed.base.progress import bar, no_progress
from oncofed.base.seeds import derive
from oncofed.base.tensors import Tensors
from oncofed.data.account import DataAccount, digest_of_pictures
from oncofed.data.examples import Examples
from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.coordinator.roster import EnrolledSite, Roster, enrol
from oncofed.federation.in_process import InProcess
from oncofed.federation.layouts import RunContext
from oncofed.federation.site.disclosure import Disclosure, SplitImages
from oncofed.metrics.intervals import scored
from oncofed.models.classifier import Classifier
from oncofed.models.file import StoredModel, write_head, write_model
from oncofed.privacy.keystream import Keystream
from oncofed.runs import folder as files
from oncofed.runs.evaluation.evidence.contract import TestResults
from oncofed.runs.evaluation.evidence.predictions import FromPredictions
from oncofed.runs.evaluation.others import AVERAGED, PERSONAL, comparison_scores
from oncofed.runs.evaluation.summary import per_patient
from oncofed.runs.evaluation.units import as_units, unit_threshold, units_for
from oncofed.runs.federation import Federation, Fit
from oncofed.runs.folder import RunFolder
from oncofed.runs.learner import learner_for, with_first_finder
from oncofed.runs.partition import Partition
from oncofed.runs.pictures import write_cases
from oncofed.runs.predictions import ImagePredictions
from oncofed.runs.protections.contract import Randomness
from oncofed.runs.results.model import Case, FurtherScores, RunResults
from oncofed.runs.simulation.outcomes import RunPredictions, analysed_run
from oncofed.study.schema import method_of
from oncofed.training.hardware import using
from oncofed.training.learner import Learner
from oncofed.training.probes import check_memory


@dataclass(eq=False)
class Simulation(Federation):
    """A federation of simulated sites, which share one learner."""

    kind = "train"
    round_log_level = logging.INFO

    title: str  # for progress bars
    partition: Partition
    members: Mapping[str, list[str]]  # each site, and those of the partition whose images it has
    learner: Learner
    method: Method
    initial: Tensors
    checkpoints: Path
    is_a_baseline: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        study = self.study = self.partition.study
        self.model, self.roles = self.learner.model, self.learner.roles
        images = {name: self.partition.by_split(sites) for name, sites in self.members.items()}
        disclosures = {
            name: self._disclosure(place, splits)
            for place, (name, splits) in enumerate(images.items())
        }
        # Stored states and models go by the numbers of the sites that train.
        trainers = [n for n, splits in images.items() if disclosures[n].has_enough_to_train(splits)]
        self.numbers = {name: number for number, name in enumerate(trainers, start=1)}
        self._site_models: dict[str, str] = {}  # whom each of their files is for
        self.sites = {
            name: self.protection.site_type(
                name,
                splits,
                self.learner,
                self.method,
                self.checkpoints / f"site-{self.numbers.get(name, 0)}",
                study,
                disclosures[name],
                keep_model=partial(self._write_site_model, name),
            )
            for name, splits in images.items()
        }
        context = RunContext(
            self.method, self.roles, self.model.signature, study, self.is_a_baseline
        )
        self.aggregator = self.protection.simulated_aggregator(
            InProcess(self.sites.values()), context
        )

    def _disclosure(self, place: int, images: SplitImages) -> Disclosure:
        def source(purpose: str) -> Keystream:
            return Keystream.seeded(derive(self.study.seed, self.study.fold or 0, place, purpose))

        n_classes = self.model.signature.outputs
        disclosure = self.protection.disclosure(images, n_classes, Randomness(source))
        return replace(disclosure, predictions=True)

    def enrol(self) -> Roster:
        return self.protection.with_appearances(enrol(self.aggregator), self.aggregator)

    def test(self, fitted: Fit) -> TestResults:
        roster, kept, last = fitted.roster, fitted.kept, fitted.state.last
        has_site_models = self.roles.has_site_models
        if self.study.epsilon:  # what noise costs is measured without noise
            roster = {name: self._with_true_counts(name, member) for name, member in roster.items()}
        evidence = FromPredictions(self.aggregator, roster, self.study.seed, self.working)
        tests = TestResults.of(evidence, kept, last, has_site_models=has_site_models)
        images = [image for site in self.sites.values() for image in site.images["test"].images]
        self.outcomes = RunPredictions(ImagePredictions(images, evidence.predictions(kept)))
        if kept.round != last.round:
            self.outcomes.last = ImagePredictions(images, evidence.predictions(last))
        if has_site_models:
            averaged = evidence.predictions(replace(kept, accepted={}))
            self.outcomes.others[AVERAGED] = ImagePredictions(images, averaged)
        if self.study.personal_heads and self.study.rules.has_personal_heads_at(len(self.sites)):
            self.outcomes.others[PERSONAL] = ImagePredictions(
                images, evidence.predictions(kept, personal=True)
            )
        return tests

    def _with_true_counts(self, site: str, member: EnrolledSite) -> EnrolledSite:
        counts = [in_split.by_label for in_split in self.partition.counts(site).values()]
        return replace(member, counts=np.array(counts))

    def account(self, roster: Roster) -> tuple[DataAccount, list[str]]:
        trained_on = digest_of_pictures(self.partition.seen)
        account = self.partition.account.model_copy(update={"trained_on": trained_on})
        return account, self.partition.warnings

    @contextmanager
    def working(self, what: str, images: int) -> Iterator[None]:
        with bar(f"{self.title}: {what}", images) as self.learner.advance:
            yield
        self.learner.advance = no_progress

    def further_scores(self, fitted: Fit) -> FurtherScores:
        kept, partition, outcomes = fitted.kept, self.partition, self.outcomes
        tested, seed = outcomes.kept, self.study.seed
        scores = comparison_scores(tested, outcomes.others, list(self.sites), seed) | {
            "patients": per_patient(tested.images, tested.predictions, seed),
            "device": str(self.learner.device),
            "arithmetic": self.learner.arithmetic,
        }
        if partition.leaky:
            by_site = gather(partition.leaky, lambda image: image.site)
            leaky = ImagePredictions.joined(
                self.predict(site, kept, partition.served(images, is_held_out=True))
                for site, images in by_site.items()
            )
            scores["inflated"] = scored(leaky.predictions, seed)
        if (units := units_for(self.study, self.study.pooling, partition.images)).unit:
            validation = ImagePredictions.joined(
                self.predict(name, kept, site.images["validation"])
                for name, site in self.sites.items()
            )
            threshold = unit_threshold(validation, units, self.study, kept.decision.threshold)
            outcomes.units = as_units(tested, units, self.unit_thresholds(threshold))
            scores["units"] = outcomes.units.results(units, threshold, seed)
        return scores

    def unit_thresholds(self, threshold: float | None) -> float | np.ndarray | None:
        """Returns the thresholds at which the test's units are called, given this model's own."""
        return threshold

    def write_own_files(self, results: RunResults, fitted: Fit, folder: RunFolder) -> RunResults:
        self.outcomes.write(folder)
        changes: dict[str, Any] = {"models": results.models | self._site_models}
        changes["alarms"] = results.alarms + self.partition.alarms
        if self.study.report_images:
            changes["cases"] = self.cases(fitted.kept, folder)
        self.partition.cache.trim()
        return analysed_run(
            results.model_copy(update=changes), self.study, self.outcomes.kept, self.partition
        )

    def cases(self, kept: Snapshot, folder: RunFolder) -> list[Case]:
        """Writes the report's pictures."""

        def model_at(site: str) -> Classifier:
            self.learner.load(self.sites[site].own_model(kept.weights, kept.accepted))
            return self.model

        tests = [site.images["test"] for site in self.sites.values()]
        return write_cases(tests, self.outcomes.kept.predictions, model_at, folder)

    def predict(
        self, site: str, model: Snapshot, examples: Examples, *, personal: bool = False
    ) -> ImagePredictions:
        """Predicts any images with one site's own model."""
        args = model.weights, model.accepted, model.decision
        return ImagePredictions(
            examples.images, self.sites[site].predict(examples, *args, personal=personal)
        )

    def _write_site_model(
        self, site: str, model: StoredModel, personal: StoredModel | None
    ) -> None:
        """Keeps a delivered model in the run folder, if it differs from the global one."""
        if personal or (self.roles.has_site_models and site in self.numbers):
            weights, metadata = personal or model
            name = f"{files.SITE_MODELS}/{self.numbers.get(site, 0)}-{safe_name(site)}.safetensors"
            role = self._site_models[name] = metadata.role if personal else f"for {site} only"
            path = RunFolder(self.checkpoints.parent).draft / name
            is_small = self.study.rules.stores_heads_alone and not self.roles.has_site_models
            write = write_head if is_small else write_model
            write(path, weights, metadata.model_copy(update={"role": role}))


@contextmanager
def simulating(
    title: str,
    partition: Partition,
    members: Mapping[str, list[str]],
    checkpoints: Path,
    arithmetic: str | None = None,
    kind: Callable[..., Simulation] = Simulation,
) -> Iterator[Simulation]:
    """Sets this machine up for the partition's study, and refuses a batch that cannot fit."""
    study = partition.study
    with using(study) as device:
        learner = learner_for(study, device, partition.cache, arithmetic, partition.signature)
        with_first_finder(learner.model, study)
        simulation = kind(
            title, partition, members, learner, method_of(study), learner.read(), checkpoints
        )
        largest = max(len(site.images["train"]) for site in simulation.sites.values())
        check_memory(learner, *study.width_and_height, min(study.batch_size, largest))
        yield simulation

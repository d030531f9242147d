"""A site's answers to tasks. Nothing else touches its images, labels and paths during a run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from oncofed.algorithms.contract import LocalWork, Method, dry_round
from oncofed.algorithms.lesion_finder import patch_sums
from oncofed.algorithms.ridge import moments
from oncofed.base.errors import OncofedError
from oncofed.base.quantised import restored, with_feedback
from oncofed.base.seeds import derive, stream
from oncofed.base.tensor_file import digest_of_tensors
from oncofed.base.tensors import Tensors, from_numpy
from oncofed.data.appearance import MEASURES, appearance_of
from oncofed.data.examples import Examples
from oncofed.data.records import SPLITS, Split
from oncofed.data.signature import PLAIN, Signature
from oncofed.data.slides.bags import moments_of
from oncofed.data.slides.kinds import as_integers
from oncofed.data.subgroups import listed_subgroups, places_among_listed
from oncofed.federation import tasks
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.layouts import TALLIES, Layouts
from oncofed.federation.settings import FederationSettings
from oncofed.federation.site.release import Disclosure, SplitImages, release
from oncofed.federation.site.state import SiteState, StateFolder
from oncofed.federation.site.validation import validation_sums
from oncofed.metrics import sums
from oncofed.metrics.scores import Predictions
from oncofed.models.classifier import LesionClassifier
from oncofed.models.file import StoredModel
from oncofed.models.finder import FINDER
from oncofed.models.names import HEAD_WEIGHT
from oncofed.training import outputs
from oncofed.training.hardware import seeded
from oncofed.training.learner import Learner
from oncofed.training.lesions import films_to_fit, hits_among
from oncofed.training.local import Step, train_locally
from oncofed.training.personal import PersonalHead, personal_head
from oncofed.training.solvers import InTotals


@dataclass(frozen=True)
class Site:
    """One site, simulated or real. Between tasks, all its state is on disk."""

    name: str
    images: SplitImages
    learner: Learner
    method: Method
    folder: Path  # for its state
    settings: FederationSettings
    disclosure: Disclosure = field(default_factory=Disclosure)
    signature: Signature = PLAIN
    # Given its final model, and the one with its personal head if it has that.
    keep_model: Callable[[StoredModel, StoredModel | None], None] | None = None
    # Of a site that surveys and splits its images by itself, as a real one does.
    tallies: Sequence[int] = (0,) * len(TALLIES)
    split_remainders: np.ndarray | float = 0.0
    _personal_heads: dict[object, PersonalHead] = field(default_factory=dict, init=False)

    def answer(self, task: tasks.Task) -> Tensors:
        """The reply that may leave the site. Raises `RefusalError`."""
        return release(
            task, self.images, self._compute, self.disclosure, self._layouts, self.signature
        )

    def own_model(self, weights: Tensors, accepted: tasks.Accepted) -> Tensors:
        """The global model, with any tensors that this site keeps for itself."""
        if not self.learner.roles.kept_at_sites:
            return weights
        return weights | self.state(weights, accepted).own_weights

    def state(self, weights: Tensors, accepted: tasks.Accepted) -> SiteState:
        """The site's state, as its last accepted round left it."""
        if self.name in accepted and self._has_state:
            return StateFolder(self.folder).read(accepted[self.name])
        with seeded(self._seed(0, "memory"), torch.device("cpu")):
            return SiteState(self.method.start_site(weights.only(self.learner.roles.shared)))

    def predict(self, task: tasks.Test | tasks.Predict, examples: Examples) -> Predictions:
        weights, decision = self.own_model(task.weights, task.accepted), task.decision
        is_personal = isinstance(task, tasks.TestPersonal | tasks.PredictPersonal)
        if is_personal and (own := self._personal_head(weights)):
            weights, decision = weights | own.tensors, own.decision
        self.learner.load(weights)
        model, stored_as = self.learner.model, self._stored_as(task.accepted)
        return outputs.predict_images(model, decision, examples, self.learner.advance, stored_as)

    def _personal_head(self, weights: Tensors) -> PersonalHead | None:
        """None for a site with only one class to fit it to, which keeps the shared head."""
        learner, training = self.learner, self._disclosed["train"]
        if len(np.unique(training.labels)) < 2:
            return None
        learner.load(weights)
        key = learner.identity, digest_of_tensors(weights.only([HEAD_WEIGHT]))
        if key not in self._personal_heads:
            self._personal_heads[key] = personal_head(
                learner.model,
                self._head_inputs,
                training,
                [(training, self._disclosed["validation"])],
                self.settings,
                self.settings.head_strength,
            )
        return self._personal_heads[key]

    def _keep(self, task: tasks.Deliver) -> None:
        weights, metadata = self.own_model(task.weights, task.accepted), task.metadata
        personal = None
        if task.personal_heads and (own := self._personal_head(weights)):
            role = f"for {self.name} only, whose head is {own.shared_share:.0%} the shared one"
            personal = weights | own.tensors, metadata.deciding_by(own.decision, role)
        if self.keep_model:
            self.keep_model((weights, metadata), personal)

    def _stored_as(self, accepted: tasks.Accepted) -> str | None:
        """Features are kept while the encoder is the one that other runs start from too."""
        return self.learner.identity if self.learner.has_frozen_encoder or not accepted else None

    def _head_inputs(self, examples: Examples) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        learner, is_training = self.learner, all(i.split == "train" for i in examples.images)
        arithmetic = learner.of_features if is_training else "float32"
        return outputs.head_inputs(
            learner.model, examples, learner.advance, learner.identity, arithmetic
        )

    @cached_property
    def _disclosed(self) -> SplitImages:
        """The images that are not withheld. No other may shape a reply, even through a seed."""
        classes = self.signature.outputs
        return {split: self.disclosure.disclosed(self.images, split, classes) for split in SPLITS}

    @cached_property
    def _layouts(self) -> Layouts:
        return Layouts(self.method, self.learner.roles, self.signature, self.settings)

    @cached_property
    def _has_state(self) -> bool:
        roles = self.learner.roles
        memory, _ = dry_round(self.method, self.learner.read(roles.shared))
        return bool(memory or roles.kept_at_sites or self.settings.compress)

    def _compute(self, task: tasks.Task, examples: Examples) -> Tensors:
        """Computes a reply. examples: the images that `release` lets this reply rest on."""
        learner, withheld = self.learner, np.zeros((2, MEASURES))
        match task:
            case tasks.Enrol():
                return from_numpy(
                    counts=[self._counts(split) for split in SPLITS],
                    minimum=self.disclosure.minimum,
                    withheld=np.array([self._withheld(split) for split in SPLITS], np.int64),
                    tallies=np.multiply(self.tallies, not self.settings.secure_aggregation),
                    split_remainders=np.zeros((len(SPLITS), self.signature.outputs))
                    + self.split_remainders,
                    bags=as_integers(self.signature.bags),
                )
            case tasks.DescribeAppearance():
                return from_numpy(appearance=appearance_of(examples) if examples else withheld)
            case tasks.SumDescriptions():
                means, deviations = np.array(appearance_of(examples) if examples else withheld)
                powers = [np.ones(MEASURES), means, means**2 + deviations**2]
                terms = len(examples) * np.array(powers)
                return from_numpy(tallies=np.array(self.tallies, float), appearance=terms)
            case tasks.SumCovariates(covariates):
                values = examples.covariates.astype(float).reshape(len(examples), len(covariates))
                numbers = np.nan_to_num(values) * [not each.categories for each in covariates]
                counts = np.isfinite(values).sum(axis=0, dtype=float)
                return from_numpy(counts=counts, sums=numbers.sum(0), squares=(numbers**2).sum(0))
            case tasks.SumTiles():
                assert self.signature.bags
                none = np.zeros((2, self.signature.bags.width))
                means, squares = sum((moments_of(i.info) for i in examples.images), none)
                return from_numpy(counts=float(len(examples)), sums=means, squares=squares)
            case tasks.MeasureStatistics(weights):
                learner.load(weights)
                with seeded(self._seed(0, "dropout"), learner.device):
                    learner.measure_statistics(examples, stream(self._seed(0, "batches")))
                return Tensors.join(averaged=len(examples) * learner.read(learner.roles.averaged))
            case tasks.SumPatches() | tasks.TestMarks():
                return self._of_the_finder(task, examples)
            case tasks.SumFeatures() | tasks.SumClasses():
                return self._for_the_head(task, examples)
            case tasks.TryHeads(weights, heads, within_sites):
                learner.load(weights)
                logits = [heads.logits(heads.weights.new_zeros(0, heads.weights.shape[-1])).numpy()]
                for _, batch in self._head_inputs(examples):
                    logits.append(heads.logits(batch).numpy())
                return self._validation(np.hstack(logits), examples, within_sites)
            case tasks.Train():
                return self._train(task, examples)
            case tasks.Validate(weights, accepted, within_sites):
                learner.load(self.own_model(weights, accepted))
                stored_as = self._stored_as(accepted)
                own_head = outputs.logits(learner.model, examples, stored_as=stored_as)[None]
                return self._validation(own_head, examples, within_sites)
            case tasks.TestSubgroups():
                return self._subgroup_sums(task, examples)
            case tasks.Test():
                seed = derive(self.settings.seed, self._disclosed["test"].identity)
                predictions = self.predict(task, examples)
                added = sums.add_up(predictions, task.edges.numpy(), seed)
                if self.settings.secure_aggregation:
                    added["pairs"] = sums.pairs_in(predictions)
                return from_numpy(**added)
            case tasks.Predict():
                found = self.predict(task, examples)
                return from_numpy(
                    labels=found.labels,
                    probabilities=found.probabilities,
                    predicted=found.predicted,
                    groups=found.groups,
                )
            case tasks.Deliver():
                self._keep(task)
                return Tensors()
        raise RefusalError(Code.BAD_MESSAGE)

    def _of_the_finder(
        self, task: tasks.SumPatches | tasks.TestMarks, examples: Examples
    ) -> Tensors:
        learner = self.learner
        if not isinstance(model := learner.model, LesionClassifier):
            raise RefusalError(Code.BAD_MESSAGE)
        learner.load(task.weights)
        if isinstance(task, tasks.TestMarks):
            return from_numpy(counts=hits_among(model, examples, learner.identity))
        examples = examples.stained(learner.settings.stain)
        films = films_to_fit(
            model, examples, learner.identity, learner.of_features, learner.advance
        )
        return patch_sums(films, task.weights[FINDER])

    def _for_the_head(
        self, task: tasks.SumFeatures | tasks.SumClasses, examples: Examples
    ) -> Tensors:
        self.learner.load(task.weights)
        batches = self._head_inputs(examples.stained(self.learner.settings.stain))
        width, named = self.learner.model.head.in_features, len(self.signature.classes)
        if isinstance(task, tasks.SumFeatures):
            return moments(batches, width, named)
        rule = InTotals(self.signature, task.balance, task.images)
        if isinstance(task, tasks.SumSquares):
            return Tensors(
                {"squares": rule.square_term(moments(batches, width, named), task.means)}
            )
        return Tensors({"sums": rule.class_term(batches, width)})

    def _steps(self, examples: Examples, round: int) -> tuple[Iterator[Step], int]:
        """A round's optimiser steps, and the images that its update counts for."""
        return self.learner.steps(examples, stream(self._seed(round, "batches"))), len(examples)

    def _train(self, task: tasks.Train, examples: Examples) -> Tensors:
        learner, method, roles = self.learner, self.method, self.learner.roles
        state = self.state(task.weights, task.accepted)
        own_start = task.weights | state.own_weights

        def full_gradient() -> Tensors:
            if self.disclosure.noise:
                raise OncofedError(
                    f"{type(method).__name__} asks for a full gradient, which has no noise. Leave "
                    "--epsilon out, or have it use the mean gradient."
                )
            learner.load(own_start)
            return learner.full_gradient(examples, stream(self._seed(task.round, "gradient")))

        learner.load(own_start)
        steps, images = self._steps(examples, task.round)
        with seeded(self._seed(task.round, "dropout"), learner.device):
            result = train_locally(
                learner.parameters(roles.shared),
                learner.parameters(roles.averaged + roles.personal).values(),
                steps,
                method.correction(restored(task.broadcast), state.memory),
                learner.settings,
                track_gradient=method.wants_mean_gradient,
            )
            unshared = learner.read(roles.averaged + roles.personal)
            work = LocalWork(
                delta=learner.read(roles.shared) - task.weights.only(roles.shared),
                images=images,
                loss=result.loss,
                steps=result.steps,
                momentum=learner.settings.momentum,
                mean_gradient=result.mean_gradient,
                full_gradient=full_gradient,
            )
            next_memory = method.remember(state.memory, work)
            upload = method.upload(work, state.memory, next_memory)
        upload, lost = (
            with_feedback(upload, state.lost) if self.settings.compress else (upload, Tensors())
        )
        if self._has_state:
            keeping = task.accepted.get(self.name, 0), task.still_needed.get(self.name, 0)
            next_state = SiteState(next_memory, unshared.only(roles.kept_at_sites), lost)
            StateFolder(self.folder).propose(task.round, next_state, keeping)
        return Tensors.join(
            upload=upload,
            averaged=work.images * unshared.only(roles.averaged),
            loss=work.images * result.loss,
        )

    def _subgroup_sums(self, task: tasks.TestSubgroups, examples: Examples) -> Tensors:
        found, edges = self.predict(task, examples), task.edges.numpy()
        places = places_among_listed(examples.images, task.subgroups)
        each = [
            # Resampled apart, so that no patient can be followed from one column to another.
            sums.add_up(
                found.only(places == place),
                edges,
                derive(self.settings.seed, examples.identity, task.subgroups, name),
            )
            for place, name in enumerate(listed_subgroups(task.subgroups)[1])
        ]
        return from_numpy(**sums.stacked(each))

    def _validation(self, logits: np.ndarray, examples: Examples, within_sites: bool) -> Tensors:
        training = np.bincount(self._disclosed["train"].labels, minlength=self.signature.outputs)
        found = validation_sums(
            logits,
            examples,
            training,
            self.disclosure.minimum,
            within_sites=within_sites,
            is_masked=self.settings.secure_aggregation,
        )
        return from_numpy(**found)

    def _counts(self, split: Split) -> np.ndarray:
        return np.bincount(self.images[split].labels, minlength=self.signature.outputs)

    def _withheld(self, split: Split) -> np.ndarray:
        return self.disclosure.withheld(self.images, split, self.signature.outputs)

    def _seed(self, round: int, purpose: str) -> int:
        return derive(self.settings.seed, self._disclosed["train"].identity, round, purpose)

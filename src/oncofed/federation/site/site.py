"""One site, simulated or real: its images, its model, and what it keeps between queries."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from oncofed.algorithms.contract import Method, dry_round
from oncofed.base.seeds import derive, stream
from oncofed.base.tensor_file import digest_of_tensors
from oncofed.base.tensors import Tensors
from oncofed.data.account import TALLIES
from oncofed.data.examples import Examples
from oncofed.data.records import SPLITS, Split
from oncofed.federation.layouts import RunContext
from oncofed.federation.settings import FederationSettings
from oncofed.federation.site.disclosure import Disclosure, SplitImages
from oncofed.federation.site.held_out import HeldOut
from oncofed.federation.site.state import Accepted, SiteState, StateFolder
from oncofed.metrics.decision import Decision
from oncofed.metrics.scores import Predictions
from oncofed.models.classifier import Classifier
from oncofed.models.covariates import DEVIATION, MEAN
from oncofed.models.file import StoredModel
from oncofed.models.names import HEAD_WEIGHT
from oncofed.models.signature import Signature
from oncofed.privacy.withholding import ALL, too_few, with_common_covariates
from oncofed.training import outputs
from oncofed.training.corrected_head import corrected_head
from oncofed.training.hardware import seeded
from oncofed.training.learner import Learner
from oncofed.training.local import Step
from oncofed.training.personal import PersonalHead, mixed_head

# Stores a site's final model, and the one with its personal head if it has that.
KeepModel = Callable[[StoredModel, StoredModel | None], None]


@dataclass(frozen=True)
class Site:
    """A site's images, learner and method. Between queries, all of its state is on disk."""

    name: str
    images: SplitImages
    learner: Learner
    method: Method
    folder: Path  # for its state
    settings: FederationSettings
    disclosure: Disclosure = field(default_factory=Disclosure)
    keep_model: KeepModel | None = None
    # A real site surveys and splits its images by itself, and so has these two to report.
    tallies: Sequence[int] = (0,) * len(TALLIES)
    split_remainders: np.ndarray | float = 0.0
    fold_remainders: np.ndarray | float = 0.0
    # It also keeps its own test predictions, and trains its own baseline from given weights.
    held_out: HeldOut | None = None
    train_alone: Callable[[Tensors], None] | None = None
    _personal_heads: dict[object, PersonalHead | None] = field(default_factory=dict, init=False)
    _inputs: dict[object, np.ndarray] = field(default_factory=dict, init=False)

    @property
    def signature(self) -> Signature:
        return self.learner.model.signature

    @cached_property
    def context(self) -> RunContext:
        return RunContext(self.method, self.learner.roles, self.signature, self.settings)

    @property
    def stored(self) -> HeldOut:
        """The predictions that a real site has kept."""
        assert self.held_out
        return self.held_out

    # The images that a reply may rest on

    @cached_property
    def disclosed(self) -> SplitImages:
        """The images that are not withheld. No other may shape a reply, even through a seed."""
        classes = self.signature.outputs
        return {split: self.disclosure.disclosed(self.images, split, classes) for split in SPLITS}

    @cached_property
    def training_images(self) -> Examples:
        """The disclosed training images, with no rare category of a covariate."""
        covariates, minimum = self.signature.covariates, self.disclosure.minimum
        by_class = not self.disclosure.goes_by_events
        return with_common_covariates(
            self.disclosed["train"], covariates, minimum, by_class=by_class
        )

    @property
    def no_images(self) -> Examples:
        return self.images["train"].only(np.zeros(0, bool))

    @property
    def may_train(self) -> bool:
        has_a_class = not self.withheld("train")[:ALL].all()
        return has_a_class and self.disclosure.has_enough_to_train(self.images)

    def if_enough(self, examples: Examples) -> Examples:
        """Returns those images, or none if they are of too few patients."""
        return self.no_images if too_few(examples, self.disclosure.minimum)[ALL] else examples

    def withheld(self, split: Split) -> np.ndarray:
        return self.disclosure.withheld(self.images, split, self.signature.outputs)

    def reported_counts(self) -> np.ndarray:
        """Returns the (splits, classes) counts that the site tells when it enrols."""
        labels = (self.images[split].labels for split in SPLITS)
        return np.array(
            [np.bincount(in_split, minlength=self.signature.outputs) for in_split in labels]
        )

    def reported_tallies(self) -> np.ndarray:
        """Returns the tallies that it reports on enrolment. Under masks they go into a total."""
        return np.multiply(self.tallies, not self.settings.secure_aggregation)

    # Training

    def seed(self, round: int, purpose: str) -> int:
        return derive(self.settings.seed, self.disclosed["train"].identity, round, purpose)

    def steps(self, examples: Examples, round: int) -> tuple[Iterator[Step], int]:
        """Returns a round's optimiser steps, and the images that its update counts for."""
        return self.learner.steps(examples, stream(self.seed(round, "batches"))), len(examples)

    def full_gradient(self, weights: Tensors, examples: Examples, round: int) -> Tensors:
        self.learner.load(weights)
        return self.learner.full_gradient(examples, stream(self.seed(round, "gradient")))

    @cached_property
    def has_state(self) -> bool:
        """Whether the site must keep anything from one round to the next."""
        roles = self.learner.roles
        memory, _ = dry_round(self.method, self.learner.read(roles.shared))
        return bool(memory or roles.kept_at_sites or self.settings.compress)

    def state(self, weights: Tensors, accepted: Accepted) -> SiteState:
        """Returns the site's state, as its last accepted round left it."""
        if self.name in accepted and self.has_state:
            return StateFolder(self.folder).read(accepted[self.name])
        with seeded(self.seed(0, "memory"), torch.device("cpu")):
            return SiteState(self.method.start_site(weights.only(self.learner.roles.shared)))

    # Running the model

    def own_model(self, weights: Tensors, accepted: Accepted) -> Tensors:
        """Returns the global model, with any tensors that this site keeps for itself."""
        if not self.learner.roles.kept_at_sites:
            return weights
        return weights | self.state(weights, accepted).own_weights

    def cache_key(self, accepted: Accepted) -> str | None:
        """Returns the features' cache key, or None once the encoder has left its start.

        Features are cached only while the encoder is the one that other runs start from too.
        """
        return self.learner.identity if self.learner.has_frozen_encoder or not accepted else None

    def head_inputs(
        self, examples: Examples, model: Classifier | None = None
    ) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Yields batches of labels and inputs. model: the learner's, under another head."""
        learner, is_training = self.learner, all(i.split == "train" for i in examples.images)
        arithmetic = learner.of_features if is_training else "float32"
        return outputs.head_inputs(
            model or learner.model, examples, learner.advance, learner.identity, arithmetic
        )

    def training_inputs(self, weights: Tensors) -> np.ndarray:
        """Returns the head's inputs of all `training_images`, and keeps them for the next query."""
        self.learner.load(weights)
        key = (
            self.learner.identity,
            digest_of_tensors(weights.only(weights.keys() & {MEAN, DEVIATION})),
        )
        if key not in self._inputs:
            batches = [inputs.float() for _, inputs in self.head_inputs(self.training_images)]
            self._inputs.clear()
            self._inputs[key] = torch.cat([weights[HEAD_WEIGHT][:0], *batches]).numpy()
        return self._inputs[key].astype(float)

    def predict(
        self,
        examples: Examples,
        weights: Tensors,
        accepted: Accepted,
        decision: Decision,
        *,
        personal: bool = False,
    ) -> Predictions:
        """Predicts with the site's own model. personal: with its personal head, if it has one."""
        weights = self.own_model(weights, accepted)
        self.learner.load(weights)
        model, key = self.learner.model, self.cache_key(accepted)
        if personal and (head := self.personal_head(weights)):
            model, decision = model.with_head(head.tensors), head.decision
        return outputs.predict_images(model, decision, examples, self.learner.advance, key)

    def personal_head(self, weights: Tensors) -> PersonalHead | None:
        """Fits the site's personal head, or returns None if it is to keep the shared one."""
        learner, training = self.learner, self.disclosed["train"]
        if len(np.unique(training.labels)) < 2:
            return None
        learner.load(weights)
        key = learner.identity, digest_of_tensors(weights.only([HEAD_WEIGHT]))
        if key not in self._personal_heads:
            self._personal_heads[key] = self._fit_personal_head(training)
        return self._personal_heads[key]

    def _fit_personal_head(self, training: Examples) -> PersonalHead | None:
        model, settings, validation = (
            self.learner.model,
            self.settings,
            self.disclosed["validation"],
        )
        if not settings.rules.corrects_shared_head:
            trials, penalty = [(training, validation)], settings.head_strength
            return mixed_head(model, self.head_inputs, training, trials, settings, penalty)
        model = model.on_every_feature()
        inputs_of = partial(self.head_inputs, model=model)
        return corrected_head(model, inputs_of, training, validation, settings)

"""A model on a device, lent to one site at a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _BatchNorm

from oncofed.base.progress import Advance, no_progress
from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.data.slides.bags import sample_of
from oncofed.modalities import features, modality_of
from oncofed.models.arithmetic import computing_in
from oncofed.models.classifier import Classifier
from oncofed.models.cpu.rewrites import rewrite
from oncofed.models.encoder import layout_for
from oncofed.models.names import HEAD_TENSORS, by_stored_name, weights_of
from oncofed.models.roles import live_norms, roles_of
from oncofed.training import feed
from oncofed.training.local import Step, gradient_of
from oncofed.training.settings import TrainingSettings

TILES_IN_TRAINING = 512  # of a bag, drawn anew for each step. Scores use all.


def place(
    model: Classifier, device: torch.device, *, fast_layers: bool, batch_size: int | None = None
) -> Classifier:
    """Moves the model to the device, laid out as it runs fastest there.

    batch_size: the most images that may pass its encoder at once.
    """
    model.batch_size = batch_size
    if device.type == "cpu" and fast_layers and not model.signature.bags:
        rewrite(model)
    return model.to(device, memory_format=layout_for(device))  # type: ignore[call-overload]


class Learner:
    """Holds a model on a device, and computes its gradients on the examples of any site."""

    def __init__(
        self,
        model: Classifier,
        settings: TrainingSettings,
        device: torch.device,
        arithmetic: str = "float32",
        *,
        fast_layers: bool = True,
    ) -> None:
        self.arithmetic = arithmetic  # of training steps; scores are always computed in float32
        self.of_features = arithmetic  # that of the training images' stored features
        self.model = place(model, device, fast_layers=fast_layers, batch_size=settings.batch_size)
        self.settings, self.device = settings, device
        self.roles = roles_of(model, settings.batchnorm)
        self.advance: Advance = no_progress  # counts images
        self._live_norms = list(live_norms(model, settings.batchnorm).values())
        self._state = weights_of(model)
        self._parameters = by_stored_name(model.named_parameters())
        self._loaded: dict[str, tuple[Tensor, int]] = {}  # what it holds, with each one's version
        self._identity: str | None = None

    @property
    def has_frozen_encoder(self) -> bool:
        return not (self._live_norms or self.roles.shared_of_the_encoder)

    @property
    def identity(self) -> str:
        """The digest under which the features of the present weights are cached."""
        self._identity = self._identity or modality_of(self.model).identity()
        return self._identity

    def load(self, weights: Tensors) -> None:
        """Copies only what it does not hold already, since a frozen encoder can be gigabytes."""
        for name, target in self._state.items():
            tensor, (loaded, version) = weights[name], self._loaded.get(name, (None, 0))
            if tensor is not loaded or tensor._version != version:
                target.copy_(tensor)
                self._loaded[name] = tensor, tensor._version
                self._identity = self._identity if name in HEAD_TENSORS else None

    def read(self, names: Iterable[str] | None = None) -> Tensors:
        """Returns copies of the model's tensors, on the CPU."""
        return (self._state if names is None else self._state.only(names)).map(_copied_out)

    def parameters(self, names: Iterable[str]) -> dict[str, Tensor]:
        return {name: self._parameters[name] for name in names if name in self._parameters}

    def steps(self, examples: Examples, random: np.random.Generator) -> Iterator[Step]:
        """Yields a round's optimiser steps."""
        for _ in range(self.settings.local_epochs):
            self.begin_training(len(examples))
            for _, step in self._epoch(examples, random):
                yield step

    def backward_of_patient(
        self, patient: Examples, counts: np.ndarray, random: np.random.Generator
    ) -> None:
        """Adds the mean gradient of a patient's images, or of one batch if they are more."""
        _, step = next(self._epoch(patient, random, counts))
        step()
        self.advance(len(patient))

    def full_gradient(self, examples: Examples, random: np.random.Generator) -> Tensors:
        """Returns the mean gradient over all images, at the model's present weights."""
        parameters = self.parameters(self.roles.shared)
        total = self.read(parameters).zeros()
        self.begin_training(len(examples))
        for images, step in self._epoch(examples, random):
            self.model.zero_grad()
            step()
            total += images * Tensors(parameters).map(gradient_of).map(_copied_out)
        self.model.zero_grad()
        return total / len(examples)

    def measure_statistics(self, examples: Examples, random: np.random.Generator) -> None:
        """Replaces live BatchNorm statistics by those of these images."""
        self.begin_training(len(examples))
        momenta = [norm.momentum for norm in self._live_norms]
        seen = 0
        for batch in feed.batches(len(examples), self.settings.batch_size, random):
            seen += len(batch)
            for norm in self._live_norms:
                norm.momentum = len(batch) / seen  # which makes the running value a plain mean
            with torch.no_grad():
                self.model(torch.from_numpy(examples.pixels(batch)).to(self.device))
            self.advance(len(batch))
        for norm, momentum in zip(self._live_norms, momenta, strict=True):
            norm.momentum = momentum

    def begin_training(self, images: int) -> None:
        self._loaded = {
            name: self._loaded[name] for name in self.roles.frozen & self._loaded.keys()
        }
        self._identity = self._identity if self.has_frozen_encoder else None
        self.model.train()
        for module in self.model.modules():
            if isinstance(module, _BatchNorm):
                module.train(module in self._live_norms and images > 1)

    def _epoch(
        self, examples: Examples, random: np.random.Generator, counts: np.ndarray | None = None
    ) -> Iterator[tuple[int, Step]]:
        """Yields each batch's size and step. counts: of the site's classes, if not `examples`'."""
        prior = torch.zeros(self.model.signature.outputs, device=self.device)
        if self.settings.loss == "adjusted":
            # Logit adjustment (Menon et al., 2021). With the site's own prior added, the model
            # gains nothing by learning how common cancer is, overall or for this site's look.
            counts = (
                np.bincount(examples.labels, minlength=len(prior)) if counts is None else counts
            )
            counts = counts.clip(1)
            prior = prior.new_tensor(np.log(counts / counts.sum()))
        examples = examples.stained(self.settings.stain)
        if self.model.signature.bags:
            for batch in feed.batches(len(examples), self.settings.batch_size, random):
                yield len(batch), partial(self._backward_of_bags, examples, batch, prior, random)
                self.advance(len(batch))
            return
        backward: Callable[..., Tensor]
        if self.settings.frozen_stages == "all":
            drawn, backward = self._stored_batches(examples, random), self._backward_of_head
        else:
            drawing = partial(feed.draw, examples, self.settings.batch_size, self.settings, random)
            drawn, backward = feed.on_device(drawing, self.device), self.backward
        for inputs, labels, covariates in drawn:
            yield len(labels), partial(backward, inputs, labels, prior, covariates)
            self.advance(len(labels))

    def _stored_batches(
        self, examples: Examples, random: np.random.Generator
    ) -> Iterator[feed.Batch]:
        """Yields batches as `feed.draw` does, with cached features in the place of pixels."""
        for batch in feed.batches(len(examples), self.settings.batch_size, random):
            stored = modality_of(self.model).features(
                examples, batch.tolist(), self.identity, arithmetic=self.of_features
            )
            parts = stored, examples.labels[batch], examples.covariates[batch]
            yield tuple(torch.from_numpy(part).to(self.device) for part in parts)

    def backward(
        self,
        pixels: Tensor,
        labels: Tensor,
        prior: Tensor | float = 0.0,
        covariates: Tensor | None = None,
    ) -> Tensor:
        """Adds a batch's gradient to the parameters', and returns its loss."""
        # Without live BatchNorm, a batch run in pieces has the same gradient in far less memory.
        trained = sum(p.numel() for p in self._parameters.values() if p.requires_grad)
        piece = (
            len(labels)
            if self._live_norms
            else features.chunk_size(pixels.shape, self.device, trained)
        )
        total = torch.zeros((), device=self.device)
        for rows in (slice(start, start + piece) for start in range(0, len(labels), piece)):
            with computing_in(self.arithmetic, self.device):
                encoded = self.model.features(pixels[rows])
            of_piece = None if covariates is None else covariates[rows]
            total += self._backward_of_head(
                encoded.float(), labels[rows], prior, of_piece, len(labels)
            )
        return total

    def _backward_of_bags(
        self, examples: Examples, batch: np.ndarray, prior: Tensor, random: np.random.Generator
    ) -> Tensor:
        """Adds a batch's gradient and returns its loss, with one bag in memory at a time."""
        total = torch.zeros((), device=self.device)
        for index in batch:
            tiles = sample_of(examples.images[index].info, TILES_IN_TRAINING, random)
            parts = tiles, examples.labels[[index]], examples.covariates[[index]]
            bag, label, known = (torch.from_numpy(part).to(self.device) for part in parts)
            total += self._backward_of_head(
                self.model.features(bag), label, prior, known, len(batch)
            )
        return total

    def _backward_of_head(
        self,
        encoded: Tensor,
        labels: Tensor,
        prior: Tensor | float = 0.0,
        covariates: Tensor | None = None,
        batch: int | None = None,
    ) -> Tensor:
        """Adds the gradient of a batch of features, and returns its loss.

        batch: the whole batch's size, if these are only a piece of it.
        """
        outputs = self.model.head(self.model.inputs(encoded, covariates))
        loss = cross_entropy(outputs + prior, labels, reduction="sum") / (batch or len(labels))
        loss.backward()
        return loss.detach()


def _copied_out(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)

"""The classifier: an encoder makes maps, pooling makes a vector of them, and a head judges it."""

import copy
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from oncofed.base.errors import OncofedError, is_out_of_memory
from oncofed.base.events import log
from oncofed.base.tensors import Tensors
from oncofed.data.images.breast import BLACK
from oncofed.models.covariates import Covariates
from oncofed.models.encoder import Backbone, has_tokens, shows_stages
from oncofed.models.finder import Finder
from oncofed.models.hub.blueprint import Blueprint
from oncofed.models.hub.names import is_published
from oncofed.models.names import HEAD_BIAS, HEAD_WEIGHT
from oncofed.models.pooling import POOLINGS, Lesions, Pooling, on_grid
from oncofed.models.seeding import seeded_weights
from oncofed.models.settings import NAMED_WEIGHTS, WITH_A_FINDER, ModelSettings
from oncofed.models.signature import PLAIN, Signature

_FLIPS = ((1, 2), (2,), (1,))  # the axes of each further view


class Classifier(nn.Module):
    """A linear head on features and covariates. Subclasses make the features of images or bags."""

    blueprint: Blueprint | None = None  # of a published encoder
    batch_size: int | None = None  # the most images that pass the encoder at once
    features_summed = 1  # how many neighbouring features make one input of the head

    def __init__(self, signature: Signature) -> None:
        super().__init__()
        self.signature, self.covariates = signature, Covariates(signature.covariates)

    def add_head(self, features: int) -> None:
        self.n_features = features
        self.head = nn.Linear(features + self.covariates.width, self.signature.outputs)
        # timm's own new heads can start with a loss above 7; this one starts near log 2.
        nn.init.normal_(self.head.weight, std=1e-3)
        nn.init.zeros_(self.head.bias)

    def sum_features(self, at_a_time: int) -> None:
        """Narrows a new head, which from now on reads sums of so many neighbouring features.

        Channels come in no meaningful order, so this is a random projection: a count sketch
        (Charikar et al., 2002). Neighbours are of one layer, and so of like size.
        """
        width = -(-self.n_features // at_a_time) + self.covariates.width
        self.head.weight = nn.Parameter(self.head.weight.detach()[:, -width:].clone())
        self.head.in_features, self.features_summed = width, at_a_time

    def with_head(self, head: Tensors) -> Self:
        """Returns a model with this very encoder, and another head. It may read every feature."""
        other, weight = copy.copy(self), head[HEAD_WEIGHT]
        other._modules = self._modules | {"head": copy.deepcopy(self.head)}
        other.head.weight = nn.Parameter(weight.to(self.device))
        other.head.bias = nn.Parameter(head[HEAD_BIAS].to(self.device))
        if weight.shape != self.head.weight.shape:
            other.head.in_features, other.features_summed = weight.shape[1], 1
        return other

    def on_every_feature(self) -> Self:
        """Returns the same model, with a head that reads each feature by itself."""
        weight, bias = (tensor.detach() for tensor in self.head.parameters())
        of_sums, of_covariates = weight.tensor_split([weight.shape[1] - self.covariates.width], 1)
        of_features = of_sums.repeat_interleave(self.features_summed, 1)[:, : self.n_features]
        weight = torch.cat([of_features, of_covariates], dim=1)
        return self.with_head(Tensors({HEAD_WEIGHT: weight, HEAD_BIAS: bias}))

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def features(self, batch: Tensor) -> Tensor:
        """Returns what the head reads of the examples: (examples, features)."""
        raise NotImplementedError

    def inputs(self, features: Tensor, covariates: Tensor | None = None) -> Tensor:
        """Joins the features and the encoded covariates. Any that are not given are blank."""
        features = summed(features, self.features_summed)
        if not self.covariates.columns:
            return features
        if covariates is None:
            covariates = features.new_full((len(features), len(self.covariates.columns)), torch.nan)
        return torch.cat([features, self.covariates(covariates)], dim=1)

    def forward(self, batch: Tensor, covariates: Tensor | None = None) -> Tensor:
        """Returns a logit for each class."""
        return self.head(self.inputs(self.features(batch), covariates))

    def evidence(self, features: Tensor, toward: int) -> Tensor:
        """Returns how far each example's logit of one class lies above the mean of its others."""
        logits = self.head(self.inputs(features))
        return logits[:, toward] - (logits.sum(dim=1) - logits[:, toward]) / (logits.shape[1] - 1)


def summed(features: Tensor, at_a_time: int) -> Tensor:
    """Adds up each run of so many features. features: (examples, features)."""
    if at_a_time == 1:
        return features
    padded = nn.functional.pad(features, (0, -features.shape[1] % at_a_time))
    return padded.unflatten(1, (-1, at_a_time)).sum(dim=2)


class ImageClassifier(Classifier):
    views = 1

    def __init__(
        self, backbone: Backbone, pooling: Pooling, width: int, height: int, signature: Signature
    ) -> None:
        super().__init__(signature)
        self.encoder, self.pooling = pooling.encoder_of(backbone), pooling
        self.input_shape = 1, height, width, 3
        with torch.no_grad():
            blank = torch.zeros(self.input_shape, dtype=torch.uint8)
            features = self.eval()._set_up(blank)
        self.add_head(features)

    def _set_up(self, blank: Tensor) -> int:
        """Returns how many features the head reads."""
        return self.features(blank).shape[1]

    def features(self, batch: Tensor) -> Tensor:
        """Averages the features of each view. batch: uint8 pixels (images, height, width, 3)."""
        views = [batch, *(batch.flip(axes) for axes in _FLIPS[: self.views - 1])]
        by_view = [self.pooling(self.encoder(view), self.encoder) for view in views]
        return torch.stack(by_view).mean(dim=0) if self.views > 1 else by_view[0]


class LesionClassifier(ImageClassifier):
    """An image classifier whose finder locates the lesion, which the head then judges."""

    def _set_up(self, blank: Tensor) -> int:
        patches = self.patches(blank)
        assert isinstance(self.pooling, Lesions)
        self.finder = Finder(patches.shape[1] - 1, has_spread=self.pooling.has_spread)
        return self.finder(patches).shape[1]

    def patches(self, pixels: Tensor) -> Tensor:
        """Returns what the finder reads. Each view's map is flipped back, so that places agree."""
        summed = self.pooling(self.encoder(pixels), self.encoder)
        for axes in _FLIPS[: self.views - 1]:
            view = self.pooling(self.encoder(pixels.flip(axes)), self.encoder)
            summed = summed + view.flip([axis + 1 for axis in axes])
        is_lit = pixels.float().amax(dim=3)[:, None] > BLACK
        tissue = on_grid(is_lit.float(), summed) > 0.5
        return torch.cat([tissue.float(), summed / self.views], dim=1)

    def features(self, batch: Tensor) -> Tensor:
        return self.finder(self.patches(batch))


def build_classifier(
    settings: ModelSettings,
    width: int,
    height: int,
    seed: int,
    signature: Signature = PLAIN,
    blueprint: Blueprint | None = None,
) -> ImageClassifier:
    """Builds the model on the CPU. Its random weights depend on the seed alone.

    blueprint: of a published encoder, which saves reading its files.
    """
    # These import timm, which takes seconds, and which a model of slides never needs.
    from oncofed.models.backbones import build_backbone, build_published, load_weights
    from oncofed.models.hub.published import blueprint_of

    name, pooling = settings.model, settings.pooling
    if blueprint is None and is_published(name):
        blueprint = blueprint_of(name)
    with seeded_weights(seed):
        if blueprint:
            backbone = build_published(name, blueprint, width, height, settings.weights)
        else:
            backbone = build_backbone(name, width, height, settings.weights)
        unpruned = list(backbone.state_dict())
        if POOLINGS[pooling].needs_tokens and not has_tokens(backbone):
            pooling = "multiscale"
        if pooling in WITH_A_FINDER and not shows_stages(backbone):
            raise OncofedError(
                f"{name} does not show its stages, in which lesions are looked for. Choose another "
                "--model, such as facebook/dinov2-small or resnet18."
            )
        if pooling not in ("last", "tokens", "depths") and not shows_stages(backbone):
            log.warning(f"{name} does not show its stages, so --pooling {pooling} acts as last.")
            pooling = "last"
        kind = LesionClassifier if pooling in WITH_A_FINDER else ImageClassifier
        try:
            classifier = kind(backbone, POOLINGS[pooling](), width, height, signature)
        except Exception as error:  # timm's models raise many types
            if is_out_of_memory(error):
                raise
            cause = str(error).partition("\n")[0] or type(error).__name__
            usual = backbone.pretrained_cfg.get("input_size", [224])[-1]
            raise OncofedError(
                f"{name} cannot take {width} × {height} images with --pooling {pooling} "
                f"({cause}). Try --image-size {usual}, or --pooling last."
            ) from error
    classifier.blueprint, classifier.views = blueprint, settings.views
    if settings.scaling == "unit":
        classifier.encoder.mean.zero_()
        classifier.encoder.deviation.fill_(255)
    if settings.weights not in NAMED_WEIGHTS:
        load_weights(backbone, Path(settings.weights), name, unpruned)
    return classifier

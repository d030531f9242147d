"""The classifier: normalisation, a backbone, pooling, and a linear head."""

import logging
from pathlib import Path

import torch
from torch import Tensor, nn

from oncofed.errors import OncofedError, is_out_of_memory
from oncofed.models.backbones import Backbone, build_backbone, load_weights
from oncofed.models.settings import ModelSettings, Pooling
from oncofed.seeds import derive

CLASSES = 2
_STAGES = {"multiscale": (-3, -2, -1), "peaks": (-3, -2)}
log = logging.getLogger(__name__)


class Classifier(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: Backbone, pooling: Pooling, width: int, height: int) -> None:
        super().__init__()
        self.backbone, self.pooling = backbone, pooling
        if pooling != "last":
            self._stages = [len(backbone.feature_info) + back for back in _STAGES[pooling]]
            backbone.prune_intermediate_layers(self._stages, prune_norm=True)
        for name, key in (("mean", "mean"), ("deviation", "std")):
            values = 255 * torch.tensor(backbone.pretrained_cfg[key])
            self.register_buffer(name, values, persistent=False)
        with torch.no_grad():
            blank = torch.zeros(1, height, width, 3, dtype=torch.uint8)
            self.head = nn.Linear(self.eval().features(blank).shape[1], CLASSES)
        # timm's own new heads can start with a loss above 7; this one starts near log 2.
        nn.init.normal_(self.head.weight, std=1e-3)
        nn.init.zeros_(self.head.bias)

    def features(self, pixels: Tensor) -> Tensor:
        return self.pooled(self.maps(pixels))

    def maps(self, pixels: Tensor) -> list[Tensor]:
        """From uint8 (images, height, width, 3), which is channels-last as it stands."""
        images = ((pixels - self.mean) / self.deviation).permute(0, 3, 1, 2)
        if self.pooling == "last":
            return [self.backbone.forward_features(images)]
        return self.backbone.forward_intermediates(
            images, indices=self._stages, intermediates_only=True, stop_early=True
        )

    def pooled(self, maps: list[Tensor]) -> Tensor:
        if self.pooling == "last":
            return self.backbone.forward_head(maps[0])
        pooled = [stage.mean((2, 3)) for stage in maps]
        if self.pooling == "peaks":  # a small lesion barely moves the mean
            pooled += [stage.amax((2, 3)) for stage in maps]
        return torch.cat(pooled, dim=1)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.features(pixels))

    def freeze(self, stages: int) -> None:
        """Stops training the first stages, of which the stem is one."""
        if not stages:
            return
        info = getattr(self.backbone, "feature_info", [])
        if not info:
            log.warning("This model does not show its stages, so none is frozen.")
            return
        if stages > len(info):
            raise OncofedError(
                f"--frozen-stages {stages} is more than this model's {len(info)} stages. Lower it."
            )
        last, has_reached = info[stages - 1]["module"], False
        for name, module in self.backbone.named_modules():
            is_within = f"{name}.".startswith(f"{last}.")
            if has_reached and not is_within:
                return
            has_reached |= is_within
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad = False


def build_classifier(settings: ModelSettings, width: int, height: int, seed: int) -> Classifier:
    """On the CPU, with random weights that depend on the seed alone."""
    name, pooling = settings.model, settings.pooling
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive(seed, "initial weights"))
        backbone = build_backbone(name, width, height, pretrained=settings.weights == "imagenet")
        unpruned = set(backbone.state_dict())
        if pooling != "last" and not _shows_stages(backbone):
            log.warning(f"{name} does not show its stages, so --pooling {pooling} acts as last.")
            pooling = "last"
        try:
            classifier = Classifier(backbone, pooling, width, height)
        except (RuntimeError, AssertionError) as error:
            if is_out_of_memory(error):
                raise
            raise OncofedError(
                f"{name} cannot take {width} × {height} images with --pooling {pooling} "
                f"({str(error).splitlines()[0]}). Try --image-size 224, or --pooling last."
            ) from error
    if settings.scaling == "unit":
        classifier.mean.zero_()
        classifier.deviation.fill_(255)
    if settings.weights not in ("imagenet", "none"):
        load_weights(backbone, Path(settings.weights), name, unpruned)
    return classifier


def _shows_stages(backbone: Backbone) -> bool:
    return hasattr(backbone, "prune_intermediate_layers") and len(backbone.feature_info) >= 3

"""AlexNet and SqueezeNet from torchvision, given the few parts of timm's interface that we use."""

from collections.abc import Sequence
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

# The layers of `features` that end each stage.
STAGE_ENDS = {"alexnet": (1, 4, 7, 9, 12), "squeezenet1_1": (1, 4, 7, 10, 12)}
# Weights that torchvision itself downloads, described as timm describes its own.
TORCHVISION_WEIGHTS = {
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "license": "bsd-3-clause",
    "tag": "tv_in1k",
    "hf_hub_id": None,
}


class Classic(nn.Module):
    """Keeps torchvision's names for the weights, less the last layer."""

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        weights = "IMAGENET1K_V1" if pretrained else None
        whole = torchvision.models.get_model(name, weights=weights, progress=False)
        self.features: nn.Sequential = whole.features
        self._side = 6 if name == "alexnet" else 1  # of the maps that its head reads
        self.classifier: nn.Module = whole.classifier[:-1] if name == "alexnet" else nn.Identity()
        self._ends = STAGE_ENDS[name]
        self.feature_info = [{"module": f"features.{end}"} for end in self._ends]
        self.pretrained_cfg: dict[str, Any] = dict(TORCHVISION_WEIGHTS)

    def forward_features(self, images: Tensor) -> Tensor:
        return self.features(images)

    def forward_head(self, maps: Tensor) -> Tensor:
        pool = _pooled_by_slices if maps.device.type == "mps" else nn.functional.adaptive_avg_pool2d
        return self.classifier(pool(maps, (self._side,) * 2).flatten(1))

    def forward_intermediates(
        self, images: Tensor, indices: Sequence[int], **_: Any
    ) -> list[Tensor]:
        wanted, maps = [self._ends[index] for index in indices], []
        for number, layer in enumerate(self.features):
            images = layer(images)
            if number in wanted:
                maps.append(images)
        return maps

    def prune_intermediate_layers(self, indices: Sequence[int], **_: Any) -> None:
        self.features = self.features[: self._ends[max(indices)] + 1]
        self.classifier = nn.Identity()


def _pooled_by_slices(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Does adaptive pooling, which MPS refuses unless `size` divides the maps' (pytorch#96056)."""
    for axis, cells in zip((2, 3), size, strict=True):
        length = maps.shape[axis]
        spans = [(i * length // cells, -(-(i + 1) * length // cells)) for i in range(cells)]
        maps = torch.stack([maps.narrow(axis, a, b - a).mean(axis) for a, b in spans], axis)
    return maps

"""AlexNet and SqueezeNet from torchvision, given the few parts of timm's interface that we use."""

from collections.abc import Sequence
from typing import Any

import torchvision
from torch import Tensor, nn

# The layers of `features` that end each stage.
STAGE_ENDS = {"alexnet": (1, 4, 7, 9, 12), "squeezenet1_1": (1, 4, 7, 10, 12)}


class Classic(nn.Module):
    """Keeps torchvision's names for the weights, less the last layer."""

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        weights = "IMAGENET1K_V1" if pretrained else None
        whole = torchvision.models.get_model(name, weights=weights, progress=False)
        self.features: nn.Sequential = whole.features
        self.avgpool: nn.Module = whole.avgpool if name == "alexnet" else nn.AdaptiveAvgPool2d(1)
        self.classifier: nn.Module = whole.classifier[:-1] if name == "alexnet" else nn.Identity()
        self._ends = STAGE_ENDS[name]
        self.feature_info = [{"module": f"features.{end}"} for end in self._ends]
        self.pretrained_cfg: dict[str, Any] = {
            "mean": (0.485, 0.456, 0.406),
            "std": (0.229, 0.224, 0.225),
        }
        self.pretrained_cfg["license"] = "bsd-3-clause"

    def forward_features(self, images: Tensor) -> Tensor:
        return self.features(images)

    def forward_head(self, maps: Tensor) -> Tensor:
        return self.classifier(self.avgpool(maps).flatten(1))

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

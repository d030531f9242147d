"""The encoder: it normalises pixels, and gives the feature maps of a backbone's stages."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from oncofed.base.errors import OncofedError
from oncofed.models.backbones import Backbone

log = logging.getLogger(__name__)


class Encoder(nn.Module):
    mean: Tensor  # of each channel, on a scale of 255
    deviation: Tensor

    def __init__(self, backbone: Backbone, stages: Sequence[int] = ()) -> None:
        """stages: those to read, counted back from the end. With none, the backbone runs whole."""
        super().__init__()
        self.backbone = backbone
        self._stages = [len(backbone.feature_info) + back for back in stages]
        if stages:
            backbone.prune_intermediate_layers(self._stages, prune_norm=True)
        for name, key in (("mean", "mean"), ("deviation", "std")):
            values = 255 * torch.tensor(backbone.pretrained_cfg[key])
            self.register_buffer(name, values, persistent=False)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Maps, from uint8 (images, height, width, 3), which is channels-last as it stands."""
        images = ((pixels - self.mean) / self.deviation).permute(0, 3, 1, 2)
        if not self._stages:
            return [self.backbone.forward_features(images)]
        return self.backbone.forward_intermediates(
            images, indices=self._stages, intermediates_only=True, stop_early=True
        )

    @property
    def layout(self) -> str:
        """The order of its maps' axes, as timm writes it."""
        return "NCHW" if self._stages else getattr(self.backbone, "output_fmt", "NCHW")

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


def shows_stages(backbone: Backbone) -> bool:
    return hasattr(backbone, "prune_intermediate_layers") and len(backbone.feature_info) >= 3

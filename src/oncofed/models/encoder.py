"""The encoder: it normalises pixels, and gives the feature maps of a backbone's stages."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import torch
from torch import Tensor, nn

from oncofed.base.errors import OncofedError
from oncofed.base.events import log

Backbone = Any  # an nn.Module with timm's interface, which has no type of its own


class Encoder(nn.Module):
    mean: Tensor  # of each channel, on a scale of 255
    deviation: Tensor
    _reads_norm = False  # the backbone's last layer

    def __init__(self, backbone: Backbone, stages: Sequence[int] = ()) -> None:
        """stages: those to read, counted back from the end. With none, the backbone runs whole."""
        super().__init__()
        self.backbone = backbone
        self._stages = [len(backbone.feature_info) + back for back in stages]
        if stages:
            backbone.prune_intermediate_layers(self._stages, prune_norm=not self._reads_norm)
        for name, key in (("mean", "mean"), ("deviation", "std")):
            values = 255 * torch.tensor(backbone.pretrained_cfg[key])
            self.register_buffer(name, values, persistent=False)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Returns the feature maps of uint8 (images, height, width, 3), which is channels-last."""
        images = self._normalised(pixels)
        if not self._stages:
            return [self.backbone.forward_features(images)]
        return self._intermediates(images, self._stages)

    @property
    def layout(self) -> str:
        """The order of its maps' axes, as timm writes it."""
        return "NCHW" if self._stages else getattr(self.backbone, "output_fmt", "NCHW")

    def freeze(self, stages: int | Literal["all"], width: int, height: int) -> None:
        """Stops training the first stages, of which the stem is one."""
        if stages == "all":
            self.backbone.requires_grad_(False)
            return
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
        if self._stages and stages > max(self._stages):  # every stage that is read
            self.backbone.requires_grad_(False)
            return
        pixels = torch.zeros(1, height, width, 3, dtype=torch.uint8)
        with torch.enable_grad():
            maps = self.eval()._maps_of_stage(stages - 1, pixels)
        if maps is None:
            raise OncofedError(
                "This model's stages cannot be told apart, so its first ones cannot be frozen. "
                "Use --frozen-stages 0, or another --model."
            )
        for parameter in (frozen := _parameters_behind(maps)):
            parameter.requires_grad = False
        if len(frozen) / len(list(self.parameters())) > max(0.9, (stages + 0.5) / len(info)):
            log.warning(
                f"This model's stages run side by side, so --frozen-stages {stages} freezes nearly "
                "all of it. Use --frozen-stages 0 to train it."
            )

    def _maps_of_stage(self, index: int, pixels: Tensor) -> Tensor | None:
        """Returns a stage's output. timm may misname its last module, or never call that."""
        module = dict(self.backbone.named_modules()).get(
            self.backbone.feature_info[index]["module"]
        )
        outputs: list[object] = []
        if module is not None:
            with module.register_forward_hook(lambda *args: outputs.append(args[-1])):
                self(pixels)
        if not outputs and shows_stages(self.backbone):
            with suppress(IndexError, AssertionError):
                outputs += self._intermediates(self._normalised(pixels), [index])
        output = outputs[-1] if outputs else None
        output = output[0] if isinstance(output, tuple | list) else output
        return output if isinstance(output, Tensor) else None

    def _normalised(self, pixels: Tensor) -> Tensor:
        # Row by row, since broadcasting over three channels is ten times as slow.
        mean, deviation = (
            values.repeat(pixels.shape[2], 1) for values in (self.mean, self.deviation)
        )
        images = ((pixels.float() - mean) / deviation).permute(0, 3, 1, 2)
        if (size := getattr(self.backbone, "stretched_to", None)) and size != images.shape[2:]:
            images = nn.functional.interpolate(images, size, mode="bilinear")
        return images if layout_for(images.device) == torch.channels_last else images.contiguous()

    def _intermediates(self, images: Tensor, stages: list[int]) -> list[Tensor]:
        return self.backbone.forward_intermediates(
            images, indices=stages, intermediates_only=True, stop_early=True
        )


class TokenEncoder(Encoder):
    """A transformer's encoder. Each map holds the class token at every place, then the patches."""

    _reads_norm = True

    def _intermediates(self, images: Tensor, stages: list[int]) -> list[Tensor]:
        blocks = self.backbone.forward_intermediates(
            images, indices=stages, intermediates_only=True, norm=True, return_prefix_tokens=True
        )
        return [
            torch.cat([prefix[:, 0, :, None, None].expand_as(patches), patches], dim=1)
            for patches, prefix in blocks
        ]


class PatchEncoder(Encoder):
    """A transformer's encoder, whose maps hold the patches alone."""

    _reads_norm = True

    def _intermediates(self, images: Tensor, stages: list[int]) -> list[Tensor]:
        return self.backbone.forward_intermediates(
            images, indices=stages, intermediates_only=True, norm=True, stop_early=True
        )


def has_tokens(backbone: Backbone) -> bool:
    reads = getattr(backbone, "forward_intermediates", lambda: None)
    has_class_token = getattr(backbone, "cls_token", None) is not None
    return has_class_token and "return_prefix_tokens" in inspect.signature(reads).parameters


def layout_for(device: torch.device) -> torch.memory_format:
    """Returns the device's memory format.

    Channels-last is the faster, but gives BatchNorm wrong gradients on MPS (pytorch#175189).
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def _parameters_behind(maps: Tensor) -> list[Tensor]:
    """Returns the parameters that the maps were computed from, by walking the autograd graph."""
    seen, waiting = set(), [maps.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


def shows_stages(backbone: Backbone) -> bool:
    return hasattr(backbone, "prune_intermediate_layers") and len(backbone.feature_info) >= 3

"""How to build a published encoder from timm's layers. Model files and real sites are given it."""

import re
from functools import partial
from typing import Any, Literal

from pydantic import Field
from torch import nn

from oncofed.base.settings import Settings

# Only what shapes layers, since timm has other arguments that name files and addresses.
Argument = Literal[
    "act_layer",
    "channels",
    "class_token",
    "depth",
    "depths",
    "dims",
    "embed_dim",
    "fc_norm",
    "final_norm",
    "global_pool",
    "init_values",
    "layers",
    "mlp_ratio",
    "no_embed_class",
    "norm_layer",
    "num_heads",
    "output_stride",
    "patch_size",
    "pre_norm",
    "proj_bias",
    "qk_norm",
    "qkv_bias",
    "reg_tokens",
    "window_size",
]
Channels = tuple[float, float, float]


class Blueprint(Settings):
    architecture: str = Field(pattern="^[a-z0-9_]{1,80}$")  # timm's name
    arguments: dict[Argument, Any] = Field({})
    swiglu: bool = False
    norm_eps: float | None = None
    mean: Channels  # on a scale of 1
    std: Channels
    licence: str | None = None

    def build(self, width: int, height: int) -> Any:
        """Builds the backbone, with random weights."""
        import timm  # slow, and reading a model's metadata does without it
        from timm.layers import SwiGLUPacked

        options: dict[str, Any] = {str(name): value for name, value in self.arguments.items()}
        if self.swiglu:
            options |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
        if self.norm_eps:
            options["norm_layer"] = partial(nn.LayerNorm, eps=self.norm_eps)
        usual = timm.models.get_pretrained_cfg(self.architecture)
        if usual and usual.fixed_input_size:
            options["img_size"] = self._whole_patches(height), self._whole_patches(width)
        backbone: Any = timm.create_model(self.architecture, num_classes=0, **options)
        backbone.stretched_to = options.get("img_size")
        backbone.pretrained_cfg = {"mean": self.mean, "std": self.std}
        return backbone

    def _whole_patches(self, pixels: int) -> int:
        """Rounds a side to whole patches, since a transformer would not see the rest."""
        match = re.search(r"patch(\d+)", self.architecture)
        patch = self.arguments.get("patch_size", int(match[1]) if match else 1)
        return max(1, round(pixels / patch)) * patch

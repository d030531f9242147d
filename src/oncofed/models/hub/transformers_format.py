"""Reads transformers' ViT, DINOv2 and ResNet as the same networks in timm's layers.

That library renames its modules between versions, and a stored model's tensors keep their names.
"""

import re
from typing import Any

import torch
from timm.layers import resample_abs_pos_embed

from oncofed.base.tensors import Tensors

TYPES = ("vit", "dinov2", "dinov2_with_registers", "resnet")
# In order, each pattern of a saved name with what timm has in its place.
_RENAMED = (
    (r"^(vit|dinov2|dinov2_with_registers|resnet)\.", ""),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    (r"^layernorm\.", "norm."),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"attention\.attention", "attn"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense|mlp\.weights_in", "mlp.fc1"),
    (r"output\.dense|mlp\.weights_out", "mlp.fc2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^embedder\.embedder\.convolution", "conv1"),
    (r"^embedder\.embedder\.normalization", "bn1"),
    (r"^encoder\.stages\.(\d+)\.layers", lambda match: f"layer{int(match[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
)
_UNUSED = ("mask_token", "pooler.", "classifier.")


def layers_of(config: dict[str, Any]) -> dict[str, Any]:
    """Returns a `Blueprint`'s fields on layers. An unfit config raises KeyError or ValueError."""
    if config["model_type"] == "resnet":
        return _resnet(config)
    if (activation := config.get("hidden_act", "gelu")) != "gelu":
        raise ValueError(f"its activation is {activation}, and not gelu")
    width, swiglu = config["hidden_size"], bool(config.get("use_swiglu_ffn"))
    arguments = {
        "patch_size": config["patch_size"],
        "embed_dim": width,
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "qkv_bias": config.get("qkv_bias", True),
    }
    if config["model_type"] == "vit":
        hidden = config["intermediate_size"]
    else:
        hidden = int(width * config["mlp_ratio"])
        if swiglu:  # two halves, each two thirds as wide, in eights
            hidden = 2 * ((int(hidden * 2 / 3) + 7) // 8 * 8)
        arguments["init_values"] = 1.0
    if config["model_type"] == "dinov2_with_registers":
        arguments |= {"reg_tokens": config["num_register_tokens"], "no_embed_class": True}
    return {
        "architecture": "vit_base_patch16_224",
        "arguments": arguments | {"mlp_ratio": (hidden + 0.5) / width},  # timm rounds down
        "swiglu": swiglu,
        "norm_eps": config["layer_norm_eps"],
    }


def _resnet(config: dict[str, Any]) -> dict[str, Any]:
    strides = "downsample_in_first_stage", "downsample_in_bottleneck"
    if any(map(config.get, strides)) or config.get("hidden_act", "relu") != "relu":
        raise ValueError("its strides or its activation are not the usual ones")
    architecture, widening = {"basic": ("resnet18", 1), "bottleneck": ("resnet50", 4)}[
        config["layer_type"]
    ]
    channels = [width // widening for width in config["hidden_sizes"]]
    return {
        "architecture": architecture,
        "arguments": {"layers": config["depths"], "channels": channels},
    }


def rename_for_timm(saved: Tensors, backbone: Any) -> Tensors:
    """Returns the weights under timm's names, with positions for the backbone's size of image."""
    weights = {}
    for name, tensor in saved.items():
        for pattern, replacement in _RENAMED:
            name = re.sub(pattern, replacement, name)
        if not name.startswith(_UNUSED):
            weights[name] = tensor.float()
    for name in [name for name in weights if ".query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("query", "qkv")] = torch.cat(parts)
    if "pos_embed" in weights:
        has_registers = bool(backbone.no_embed_class)
        positions = resample_abs_pos_embed(
            weights["pos_embed"], list(backbone.patch_embed.grid_size), antialias=has_registers
        )
        if has_registers:  # which have no position, so the class token takes its own in advance
            weights["cls_token"] = weights["cls_token"] + positions[:, :1]
        weights["pos_embed"] = positions[:, 1:] if has_registers else positions
    return Tensors(weights)

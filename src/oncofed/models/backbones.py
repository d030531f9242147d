"""Builds a backbone by name, with ImageNet weights, weights from a file, or none."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision

from oncofed.base.errors import OncofedError
from oncofed.base.tensor_file import read_tensors
from oncofed.base.tensors import Tensors
from oncofed.base.wording import did_you_mean, some_of
from oncofed.models.classic import STAGE_ENDS, TORCHVISION_WEIGHTS, Classic
from oncofed.models.encoder import Backbone
from oncofed.models.hub.blueprint import Blueprint
from oncofed.models.hub.names import shown
from oncofed.models.hub.published import load_published

_TIMM_NAMES = {"mobilenet_v2": "mobilenetv2_100"}
# The same layers in the same order as timm's, under other names.
_ALSO_IN_TORCHVISION = {"mobilenetv2_100": "mobilenet_v2", "efficientnet_b0": "efficientnet_b0"}
_DOWNLOADED = ("imagenet", "torchvision")
_TORCHVISION_TAG = TORCHVISION_WEIGHTS["tag"]
_HEADS = ("covariates.", "finder.", "fc.", "classifier.", "head")
_CONVERT = (
    "--weights takes a .safetensors file only, because loading a .pt or .pth file can run code. "
    "Convert one that you trust with safetensors.torch.save_file(torch.load(FILE), NEW_FILE)."
)


def build_backbone(name: str, width: int, height: int, weights: str) -> Backbone:
    """Builds a network that maps images to one vector each. A file's weights are loaded later."""
    timm_name, pretrained = _TIMM_NAMES.get(name, name), weights in _DOWNLOADED
    # Names only: timm would also take an address, and fetch whatever it describes.
    if name not in STAGE_ENDS and (":" in name or not timm.is_model(timm_name)):
        known = [*STAGE_ENDS, *_TIMM_NAMES, *timm.list_models()]
        hint = did_you_mean(name, known) or " Try resnet18, or facebook/dinov2-small."
        raise OncofedError(f'--model "{name}" is not a known model.{hint}')
    twin = _ALSO_IN_TORCHVISION.get(timm_name) if weights == "torchvision" else None
    if weights == "torchvision" and not twin and name not in STAGE_ENDS:
        timm_name = _republished_by_timm(name)
    options = {} if name in STAGE_ENDS else _timm_options(timm_name, width, height, pretrained)
    try:
        if name in STAGE_ENDS:
            return Classic(name, pretrained)
        if twin:
            return _from_torchvision(timm_name, twin)
        return timm.create_model(timm_name, pretrained=pretrained, num_classes=0, **options)
    except Exception as error:  # the hub's clients raise many types
        if not pretrained:
            raise OncofedError(
                f"{name} cannot be built for {width} × {height} images ({error}). "
                "Change --image-size or --model."
            ) from error
        raise OncofedError(
            f"The ImageNet weights of {name} could not be downloaded ({type(error).__name__}). "
            "Check the connection, give a local copy with --weights FILE, or start from random "
            "weights with --weights none."
        ) from error


def build_published(
    name: str, blueprint: Blueprint, width: int, height: int, weights: str
) -> Backbone:
    """Builds the backbone of an encoder from the Hub or a folder."""
    if weights == "torchvision":
        raise OncofedError(f'--model "{name}" has weights of its own. Leave --weights out.')
    try:
        backbone = blueprint.build(width, height)
    except Exception as error:  # timm's models raise many types
        raise OncofedError(
            f"{name} cannot be built for {width} × {height} images ({error}). "
            "Change --image-size or --model."
        ) from error
    if weights == "imagenet":
        load_published(backbone, name)
    backbone.pretrained_cfg |= {"hf_hub_id": shown(name), "license": blueprint.licence}
    return backbone


def _republished_by_timm(name: str) -> str:
    """Returns timm's name for its .safetensors copy of torchvision's first ImageNet weights."""
    architecture, _, tag = name.partition(".")
    if tag not in ("", _TORCHVISION_TAG):
        raise OncofedError(
            f'--model "{name}" names other weights than --weights torchvision. Give '
            f"--model {architecture}, or --weights imagenet."
        )
    republished = f"{architecture}.{_TORCHVISION_TAG}"
    if republished not in timm.list_pretrained(republished):
        raise OncofedError(
            f"--weights torchvision has none for {name}. Use --weights imagenet, or one of the "
            "seven models that `oncofed train --help` names."
        )
    return republished


def _from_torchvision(timm_name: str, twin: str) -> Backbone:
    backbone: Backbone = timm.create_model(timm_name, num_classes=0)
    reference = torchvision.models.get_model(twin, weights="IMAGENET1K_V1", progress=False).features
    tensors = reference.state_dict().values()
    backbone.load_state_dict(dict(zip(backbone.state_dict(), tensors, strict=True)))
    backbone.pretrained_cfg = backbone.pretrained_cfg | TORCHVISION_WEIGHTS
    return backbone


def licence_of(backbone: Backbone, weights: str) -> str:
    if weights == "none":
        return "None were used: training started from random weights."
    if weights not in _DOWNLOADED:
        return f"They came from the file {Path(weights).name}, under whatever terms it came with."
    config = backbone.pretrained_cfg
    source, licence = config.get("hf_hub_id") or "From torchvision", config.get("license")
    terms = "The terms of the images that they were trained on may apply too."
    if re.search(r"in\d+k", config.get("tag") or ""):  # as timm marks ImageNet
        terms = "They were trained on ImageNet, whose non-commercial terms may apply."
    return f"{source}: {licence or 'no licence stated'}, by its publisher. {terms}"


def _timm_options(name: str, width: int, height: int, pretrained: bool) -> dict[str, Any]:
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        tags = timm.list_pretrained(f"{name.split('.')[0]}.*")
        raise OncofedError(
            f'--model "{name}" names weights that timm does not have. Try {some_of(tags)}.'
        ) from error
    if pretrained and not (config and config.has_weights):
        others = timm.list_pretrained(f"*{name.partition('.')[0]}*")
        hint = f"Try {some_of(others, 3)}" if others else "Choose another --model"
        raise OncofedError(
            f"timm has no pretrained weights for {name}. {hint}, give --weights FILE, or start "
            "from random weights with --weights none."
        )
    return {"img_size": (height, width)} if config and config.fixed_input_size else {}


def load_weights(backbone: Backbone, path: Path, name: str, unpruned: Sequence[str]) -> None:
    """Loads timm's or torchvision's own state, or a model of ours. Its head is not used.

    `unpruned` names every tensor of the whole architecture, in order.
    """
    stored, _ = read_tensors(path, _CONVERT if path.exists() else "Check --weights.")
    stored = Tensors(
        {key.removeprefix("module.").removeprefix("backbone."): t for key, t in stored.items()}
    )
    if twin := _ALSO_IN_TORCHVISION.get(_TIMM_NAMES.get(name, name).partition(".")[0]):
        with torch.device("meta"):  # only its names are needed
            reference = torchvision.models.get_model(twin).features.state_dict(prefix="features.")
        renamed = dict(zip(reference, unpruned, strict=True))
        stored = Tensors({renamed.get(key, key): tensor for key, tensor in stored.items()})
    expected = {key: tensor for key, tensor in backbone.state_dict().items() if tensor.ndim}
    unfit = [
        key for key in expected if key not in stored or stored[key].shape != expected[key].shape
    ]
    # A deeper network of the same family holds all of a shallower one's names, and more.
    unfit += [key for key in stored if key not in unpruned and not key.startswith(_HEADS)]
    if unfit:
        raise OncofedError(
            f"{path} does not fit --model {name}: they differ in {some_of(unfit, 3)}. "
            "Give the --model and --pooling that these weights were made for."
        )
    if not stored.is_finite():
        raise OncofedError(f"{path} holds weights that are not finite. Use another file.")
    backbone.load_state_dict(dict(stored.only(expected)), strict=False)

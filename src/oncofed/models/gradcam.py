"""Grad-CAM (Selvaraju et al., 2017): where in an image the evidence for a class lies."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from oncofed.models.classifier import ImageClassifier

_VIT = "VisionTransformer"  # timm's class


def gradcam_of(model: ImageClassifier, pixels: np.ndarray, toward: int = 1) -> np.ndarray | None:
    """Returns an image's heat map, (height, width) from 0 to 1, or None if the model has no maps.

    Each stage that the head reads adds its own map. The sum is shown above its median, because
    the head's bias leaves zero without meaning.
    """
    image = torch.from_numpy(pixels[None]).to(model.eval().device)
    is_of_tokens = model.pooling.name == "last" and type(model.encoder.backbone).__name__ == _VIT
    if not (stages := (_of_last_block if is_of_tokens else _of_stages)(model, image, toward)):
        return None
    heat = torch.zeros(pixels.shape[:2])
    for stage, gradient in stages:
        evidence = (gradient.sum((2, 3), keepdim=True) * stage.detach()).sum(1, keepdim=True)
        heat += interpolate(evidence.cpu(), pixels.shape[:2], mode="bilinear")[0, 0]
    # Early stages are speckled; a lesion is not.
    smooth = cv2.GaussianBlur(heat.numpy(), (0, 0), max(pixels.shape[:2]) / 40)
    return above_median(smooth)


def above_median(heat: np.ndarray) -> np.ndarray:
    """Scales a map from 0 at its median to 1 at its peak."""
    above = (heat - np.median(heat)).clip(0)
    return above / (above.max() or 1)


def _of_stages(model: ImageClassifier, image: Tensor, toward: int) -> list[tuple[Tensor, Tensor]]:
    """Returns each map that the head reads, with the gradient of the evidence."""
    with torch.no_grad():
        maps = [stage.float().clone().requires_grad_() for stage in model.encoder(image)]
    if maps[0].ndim != 4 or model.encoder.layout != "NCHW":
        return []
    with torch.enable_grad():
        (logit,) = model.evidence(model.pooling(maps, model.encoder), toward)
        return list(zip(maps, torch.autograd.grad(logit, maps), strict=True))


def _of_last_block(
    model: ImageClassifier, image: Tensor, toward: int
) -> list[tuple[Tensor, Tensor]]:
    """Returns the patches that a transformer's class token last attends to, with their gradient."""
    backbone, recorded = model.encoder.backbone, list[Tensor]()

    def record(_module: object, _inputs: object, tokens: Tensor) -> Tensor:
        torch.set_grad_enabled(True)  # only from here on, so that no earlier block is kept
        recorded.append(tokens.detach().requires_grad_())
        return recorded[0]

    def as_map(tokens: Tensor) -> Tensor:
        patches = tokens[:, backbone.num_prefix_tokens :]
        return patches.mT.unflatten(2, backbone.patch_embed.grid_size)

    with torch.no_grad(), backbone.blocks[-1].norm1.register_forward_hook(record):
        (logit,) = model.evidence(model.pooling(model.encoder(image), model.encoder), toward)
        (gradient,) = torch.autograd.grad(logit, recorded)
    return [(as_map(recorded[0]), as_map(gradient))]

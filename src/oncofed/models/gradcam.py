"""Grad-CAM (Selvaraju et al., 2017): where in an image the evidence for a class lies."""

import cv2
import numpy as np
import torch
from torch.nn.functional import interpolate

from oncofed.models.classifier import ImageClassifier


def heat_of(model: ImageClassifier, pixels: np.ndarray, toward: int = 1) -> np.ndarray | None:
    """One image's heat map, (height, width) from 0 to 1. None if the model has no maps.

    Each stage that the head reads adds its own map. The sum is shown above its median, because
    the head's bias leaves zero without meaning.
    """
    with torch.no_grad():
        found = model.eval().encoder(torch.from_numpy(pixels[None]).to(model.device))
    maps = [stage.float().clone().requires_grad_() for stage in found]
    if maps[0].ndim != 4 or model.encoder.layout != "NCHW":
        return None
    with torch.enable_grad():
        (logit,) = model.evidence(model.pooling(maps, model.encoder), toward)
        gradients = torch.autograd.grad(logit, maps)
    heat = torch.zeros(pixels.shape[:2])
    for stage, gradient in zip(maps, gradients, strict=True):
        evidence = (gradient.sum((2, 3), keepdim=True) * stage.detach()).sum(1, keepdim=True)
        heat += interpolate(evidence.cpu(), pixels.shape[:2], mode="bilinear")[0, 0]
    # Early stages are speckled; a lesion is not.
    smooth = cv2.GaussianBlur(heat.numpy(), (0, 0), max(pixels.shape[:2]) / 40)
    above = (smooth - np.median(smooth)).clip(0)
    return above / (above.max() or 1)

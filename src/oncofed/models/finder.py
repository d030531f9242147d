"""The lesion finder: it scores each patch of an image, and pools those that score highest."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from oncofed.models.pooling import root_of

FINDER = "finder.weight"  # its stored name
_SMOOTHING_STD = 0.5  # patches: a lesion spans several, and a stray score does not
_TEMPERATURE = 0.12  # of scores, on whose scale a lesion's patch lies 1 above the tissue's
_BACKGROUND_LOGIT = -1e4


class Finder(nn.Module):
    """Attention pooling over an image's patches, by a linear score of each.

    `patches` are (images, 1 + features, rows, columns). The first channel says which are tissue.
    """

    weight: Tensor

    def __init__(self, features: int, *, has_spread: bool = False) -> None:
        super().__init__()
        self.has_spread = has_spread
        self.register_buffer("weight", torch.zeros(features))
        gauss = torch.exp(-(torch.arange(-2.0, 3) ** 2) / 2 / _SMOOTHING_STD**2)
        self._kernel: Tensor
        self.register_buffer("_kernel", (gauss.outer(gauss) / gauss.sum() ** 2)[None, None], False)

    def attention(self, patches: Tensor) -> Tensor:
        """Returns each patch's share of its image's suspicion, as (images, rows, columns)."""
        tissue, features = patches[:, :1], patches[:, 1:]
        scores = (features * self.weight[:, None, None]).sum(dim=1, keepdim=True)
        scores = self._blurred(scores * tissue) / self._blurred(tissue).clamp(min=1e-3)
        logits = scores / _TEMPERATURE + _BACKGROUND_LOGIT * (1 - tissue)
        return logits.flatten(1).softmax(dim=1).view_as(tissue[:, 0])

    def forward(self, patches: Tensor) -> Tensor:
        """Returns the features of the suspicious patches, all tissue's mean, and any spread."""
        tissue, features = patches[:, :1], patches[:, 1:]
        suspicious = (features * self.attention(patches)[:, None]).sum(dim=(2, 3))

        def over_tissue(values: Tensor) -> Tensor:
            return (values * tissue).sum(dim=(2, 3)) / tissue.sum(dim=(2, 3)).clamp(min=1)

        parts = [suspicious, mean := over_tissue(features)]
        if self.has_spread:
            parts.append(root_of(over_tissue((features - mean[..., None, None]).square())))
        return torch.cat(parts, dim=1)

    def _blurred(self, maps: Tensor) -> Tensor:
        return conv2d(pad(maps, (2, 2, 2, 2)), self._kernel)

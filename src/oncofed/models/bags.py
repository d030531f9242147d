"""The classifier of a slide: attention pooling (Ilse et al., 2018) of its tiles' features.

Attention starts out even, so that round 0 solves the head on plain means. The head is linear, so a
slide's logits are the attention-weighted mean of its tiles' own.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from oncofed.models.classifier import Classifier
from oncofed.models.seeding import seeded_weights
from oncofed.models.signature import Signature

TILE_MEAN, TILE_DEVIATION = "tile_mean", "tile_deviation"  # as they are stored
_HIDDEN = 64
# Lets attention move within a few steps, at the rate that suits a solved head. It is divided by the
# number of inputs, since Adam moves every weight alike. Chosen on TCGA's lungs, at 1 to 41 sites.
_GAIN = 50_000


class BagClassifier(Classifier):
    tile_mean: Tensor
    tile_deviation: Tensor

    def __init__(self, signature: Signature, seed: int) -> None:
        super().__init__(signature)
        assert signature.bags
        width = signature.bags.width
        self.register_buffer(TILE_MEAN, torch.zeros(width))
        self.register_buffer(TILE_DEVIATION, torch.ones(width))
        with seeded_weights(seed):
            self.hidden = nn.Linear(width, _HIDDEN)
            self.attention = nn.Linear(width + _HIDDEN, 1, bias=False)
            self.add_head(width)
        nn.init.zeros_(self.attention.weight)

    def tiles(self, bag: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each tile's standardised features and attention logit. bag: (tiles, features)."""
        standardised = (bag - self.tile_mean) / self.tile_deviation
        joined = torch.cat([standardised, self.hidden(standardised).tanh()], dim=1)
        return standardised, self.attention(joined)[:, 0] * (_GAIN / joined.shape[1])

    def features(self, bag: Tensor) -> Tensor:
        """Pools one slide's tiles by attention, into (1, features)."""
        standardised, scores = self.tiles(bag)
        return scores.softmax(dim=0)[None] @ standardised

    @torch.no_grad()
    def pooled(self, chunks: Iterable[np.ndarray]) -> np.ndarray:
        """Pools a slide of any size as `features` does, one chunk of tiles at a time."""
        means, weights = [], []
        for chunk in chunks:
            standardised, scores = self.tiles(torch.from_numpy(chunk).to(self.device))
            means.append(scores.softmax(dim=0) @ standardised)
            weights.append(scores.logsumexp(dim=0))
        return (torch.stack(weights).softmax(dim=0) @ torch.stack(means)).cpu().numpy()

    @property
    def attends_evenly(self) -> bool:
        return not self.attention.weight.any()

    def of_means(self, means: np.ndarray) -> np.ndarray:
        """Pools slides by their tiles' means, which is all that even attention needs."""
        tiles = torch.from_numpy(means).float().to(self.device)
        return ((tiles - self.tile_mean) / self.tile_deviation).cpu().numpy()

    @torch.no_grad()
    def parts(self, chunks: Iterable[np.ndarray], toward: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns each tile's share of the attention, and its `evidence` for a class."""
        by_chunk = (self.tiles(torch.from_numpy(chunk).to(self.device)) for chunk in chunks)
        columns = torch.cat([torch.stack([s, self.evidence(x, toward)], 1) for x, s in by_chunk])
        return columns[:, 0].softmax(dim=0).cpu().numpy(), columns[:, 1].cpu().numpy()

"""A site under ε. What it does may rest on its noisy counts, but never on its true ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.seeds import stream
from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.data.records import SPLITS
from oncofed.federation.site.disclosure import SplitImages
from oncofed.federation.site.site import Site
from oncofed.privacy.budget import SiteNoise, patient_weights
from oncofed.privacy.withholding import ALL
from oncofed.training.local import Step
from oncofed.training.private import private_steps


def count_patients(images: SplitImages, classes: int) -> np.ndarray:
    """Returns (splits, classes). A patient with images of two classes counts partly for each."""
    parts = (images[split] for split in SPLITS)
    return np.array(
        [np.bincount(p.labels, patient_weights(p.groups), classes) for p in parts], float
    )


@dataclass(frozen=True)
class PrivateSite(Site):
    """A site that trains by differentially private steps, and reports only noisy counts."""

    @property
    def noise(self) -> SiteNoise:
        assert self.disclosure.noise
        return self.disclosure.noise

    @property
    def training_images(self) -> Examples:
        """Keeps rare categories, which noise hides, and whose rarity rests on other patients."""
        return self.disclosed["train"]

    def reported_counts(self) -> np.ndarray:
        return self.noise.counts

    def reported_tallies(self) -> np.ndarray:
        return np.array(self.tallies)

    def seed(self, round: int, purpose: str) -> int:
        """Draws no seed from the pictures, or one patient would change every other's draws."""
        return int(self.noise.source(f"{purpose} {round}").words(1)[0]) & (2**63 - 1)

    def steps(self, examples: Examples, round: int) -> tuple[Iterator[Step], int]:
        noise, random = self.noise, stream(self.seed(round, "batches"))
        source, clip_norm = noise.source(f"steps {round}"), self.settings.clip_norm
        steps = private_steps(self.learner, examples, noise, clip_norm, source, random)
        return steps, int(noise.counts[0] @ ~self.withheld("train")[:ALL])

    def full_gradient(self, weights: Tensors, examples: Examples, round: int) -> Tensors:
        raise OncofedError(
            f"{type(self.method).__name__} asks for a full gradient, which has no noise. Leave "
            "--epsilon out, or have it use the mean gradient."
        )

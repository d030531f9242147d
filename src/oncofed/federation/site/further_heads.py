"""The heads that a site solves under ε from the noisy totals, by taking its own terms out again.

What such a head says of a patient rests only on that patient and on sums that have their noise
already. So counts of its calls have the same sensitivity as those of any one model's.

Separate sums for five folds would cost the same ε, but would put five times the variance of noise
into the final head. The mean direction and the shrunken axes use no label, and still rest on every
patient, including the one who is left out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from oncofed.algorithms.heads.contract import Heads
from oncofed.algorithms.heads.private_head import Solution
from oncofed.base.grouping import gather
from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.site.site import Site


@dataclass(frozen=True)
class FurtherHeads:
    """Each method returns the examples' logits, as (examples, classes)."""

    site: Site  # with the model's weights loaded
    solution: Solution
    sent: Tensors | None  # the site's own noisy term of the totals, unless it took no part
    term_of: Callable[[Examples], Tensors]  # some training images' part of that, without noise

    @property
    def has_whole_noise(self) -> bool:
        """Whether the site's term is private by itself, and so may shape what else leaves."""
        return not self.sent or self.sent.number("n_sharing_sites") == 1

    def without_each_patient(self, examples: Examples) -> np.ndarray:
        """Scores each patient by the head of all other patients."""
        logits = np.zeros((len(examples), len(self.solution.counts)))
        has_trained = ~self.site.withheld("train")[examples.labels] & bool(self.sent)
        for rows in gather(range(len(examples)), examples.groups.__getitem__).values():
            images = examples.of([examples.images[row] for row in rows])
            term = self.term_of(images.only(has_trained[rows]))
            logits[rows] = self._logits(self.solution.without(term), images)
        return logits

    def without_the_site(self, examples: Examples) -> np.ndarray:
        if not self.sent:
            return self._logits(self.solution, examples)
        return self._logits(self.solution.without(self._whole_term, self._counts), examples)

    def of_the_site(self) -> "FurtherHeads":
        """Returns the heads of this site alone, which have its noise."""
        alone = self.solution.of_only(self._whole_term, self._counts)
        return FurtherHeads(self.site, alone, self.sent, self.term_of)

    def reading_only(self, *, covariates: bool) -> "FurtherHeads":
        return replace(self, solution=self.solution.reading_only(covariates=covariates))

    def as_it_is(self, examples: Examples) -> np.ndarray:
        return self._logits(self.solution, examples)

    @property
    def _whole_term(self) -> Tensors:
        if not self.has_whole_noise:
            raise RefusalError(Code.BAD_MESSAGE, "its term has only a share of the noise")
        return self.sent or self.term_of(self.site.no_images)

    @property
    def _counts(self) -> Tensor:
        return torch.tensor(self.site.reported_counts()[0]).double()

    def _logits(self, solution: Solution, examples: Examples) -> np.ndarray:
        """Scores one image at a time, since a product rounds a row by its place among the rest."""
        head = Heads(*(part[None] for part in solution.head(self.site.signature.head_solver)))
        rows = (
            row[None].clone() for _, inputs in self.site.head_inputs(examples) for row in inputs
        )
        return head.logits_of((np.zeros(1), row) for row in rows)[0]

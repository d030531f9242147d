"""AUCs within sites under differential privacy, from one noisy number for each model.

Take a site of n patients, and the pairs of its images that differ in class. Let P be their number,
and D the rightly ranked less the wrongly ranked. Then its AUC is (1 + D/P) / 2. A further patient
is in at most n pairs, so D/n and P/n each move by at most 1. Those are what add up over the sites.
A site so counts by P/n, where in an exact study it counts by P.

With three classes or more, the others' pairs can be nearly half of n², and the patient shrinks
their part of D/n too. So D/n then moves by at most 1.5.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from oncofed.base.seeds import stream
from oncofed.metrics.intervals import RESAMPLES
from oncofed.metrics.noisy import possible_auc
from oncofed.metrics.records import Measured
from oncofed.metrics.scores import Predictions, ranked

_PAIRS_SHARE = 0.2  # of the release, whose rest the models divide
_CLEAR_OF_NOISE = 3  # standard deviations, by which P must exceed 0 for any AUC to be given


def ranks(models: Sequence[Predictions], weights: np.ndarray) -> np.ndarray:
    """Returns a site's P/n, and then each model's D/n, scaled to a joint sensitivity of 1.

    weights: of the images, which add up to 1 over each patient's.
    """
    pairs, leads, n_classes = 0.0, np.zeros(len(models)), len(models[0].classes)
    for place, predictions in enumerate(models):
        one_vs_rest, pairs = predictions.against_the_rest(), 0.0
        times = min(len(one_vs_rest), 2)  # named classes meet each pair from both sides
        for binary in one_vs_rest:
            others, cancers = ranked(binary.labels, np.nan_to_num(binary.probabilities), weights)
            above = cancers.cumsum() - cancers
            leads[place] += others @ (2 * above + cancers - cancers.sum()) / times
            pairs += others.sum() * cancers.sum() / times
    return np.append(pairs, leads) / max(weights.sum(), 1) * scales_of(len(models), n_classes)


class NoisyRanks:
    """The total of `ranks`. Its intervals allow for the noise, and for the luck of the patients."""

    def __init__(self, total: np.ndarray, noise_std: float, n_classes: int, seed: int) -> None:
        scales, random = scales_of(len(total) - 1, n_classes), stream(seed, "noisy ranks")
        observed, noise = total / scales, noise_std / scales
        self._is_defined = observed[0] > _CLEAR_OF_NOISE * noise[0]
        # Mann and Whitney's variance of D/n is P/3n by chance, and less for a model with skill.
        # Two models are taken to vary independently, which errs wide for their difference.
        spread = np.append(noise[0], np.hypot(noise[1:], (max(observed[0], 0) / 3) ** 0.5))
        rows = np.vstack(
            [observed, observed + spread * random.normal(size=(RESAMPLES, len(total)))]
        )
        self._aucs = (1 + rows[:, 1:] / rows[:, :1].clip(1e-9)) / 2

    def auc(self, model: int) -> Measured:
        rows = self._aucs[:, model]
        value, interval = possible_auc(np.append(rows[0], rows))
        return Measured(value=value, interval=interval) if self._is_defined else _UNDEFINED

    def gain(self, model: int, over: int) -> Measured:
        """Returns one model's AUC less another's."""
        ours, theirs = self.auc(model).value, self.auc(over).value
        if ours is None or theirs is None:
            return _UNDEFINED
        gaps = self._aucs[:, model] - self._aucs[:, over]
        reach, gap = ndtri(0.975) * gaps[1:].std(), ours - theirs
        ends = np.clip([min(gaps[0] - reach, gap), max(gaps[0] + reach, gap)], -1, 1).tolist()
        return Measured(value=gap, interval=(ends[0], ends[1]))


_UNDEFINED = Measured(value=None, interval=None)


def scales_of(n_models: int, n_classes: int) -> np.ndarray:
    """Returns the factors on P/n and on each model's D/n that give a joint sensitivity of 1."""
    of_a_model = ((1 - _PAIRS_SHARE) / n_models) ** 0.5 / (1.5 if n_classes > 2 else 1)
    return np.array([_PAIRS_SHARE**0.5, *[of_a_model] * n_models])

"""Finely binned counts of logits per class: validation results in a form that adds up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

# Even in asinh(logit): 0.004 wide near zero, and reaching ±1,490.
BINS, _REACH = 4096, 8.0
CENTRES = np.sinh((np.arange(BINS) + 0.5) * 2 * _REACH / BINS - _REACH)
_PRIOR_IMAGES = 3  # how many images' worth of say the other class has in a class's spread
_QUANTILES = 64


def bins_of(logits: np.ndarray) -> np.ndarray:
    return ((np.arcsinh(logits) + _REACH) * BINS / (2 * _REACH)).clip(0, BINS - 1).astype(int)


def histogram(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Counts each class's logits, as (2, BINS). A logit is the cancer output less the other."""
    places = labels * BINS + bins_of(logits)
    return np.bincount(places, minlength=2 * BINS).reshape(2, BINS).astype(float)


def normal_histogram(mean: float, deviation: float) -> np.ndarray:
    """Returns one class's shares of the bins, if its logits are normal."""
    logits = mean + deviation * ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    return np.bincount(bins_of(logits), minlength=BINS) / _QUANTILES


@dataclass(frozen=True)
class KernelDensity:
    """Where one class's logits are expected to fall on new images: a smoothed histogram.

    The fewer the images, the wider the kernel, so five cancers are not taken for all cancers.
    """

    logits: np.ndarray
    shares: np.ndarray
    bandwidth: float

    def below(self, logit: float) -> float:
        return float(self.shares @ ndtr((logit - self.logits) / self.bandwidth))

    def quantile(self, share: float) -> float:
        return brentq(lambda logit: self.below(logit) - share, *self.span)

    @property
    def variance(self) -> float:
        return float(
            self.shares @ (self.logits - self.shares @ self.logits) ** 2 + self.bandwidth**2
        )

    @property
    def span(self) -> tuple[float, float]:
        return self.logits[0] - 10 * self.bandwidth, self.logits[-1] + 10 * self.bandwidth


def class_densities(
    counts: np.ndarray, weighted: np.ndarray | None = None, *, cautious: bool = True
) -> list[KernelDensity | None]:
    """Returns each class's kernel density, or None for a class without images.

    weighted: changes a density's shape, but not its sample size. cautious: widens it for the
    uncertainty that few images leave; otherwise it is the best guess.
    """
    weighted = counts if weighted is None else weighted
    images = counts.sum(axis=1) * weighted.any(axis=1)
    shares = weighted / np.maximum(weighted.sum(axis=1, keepdims=True), 1e-300)
    variances = (shares * (CENTRES - (shares @ CENTRES)[:, None]) ** 2).sum(axis=1)
    freedom = np.maximum(images - 1, 0)
    pooled = max(images @ variances / freedom.sum(), 1e-5) if freedom.sum() else 1.0
    densities: list[KernelDensity | None] = []
    for n, share, variance in zip(images, shares, variances, strict=True):
        if not n:
            densities.append(None)
            continue
        degrees = _PRIOR_IMAGES + n - 1
        expected = (_PRIOR_IMAGES * pooled + n * variance) / degrees
        if cautious:  # the variance of a normal model's posterior predictive, a Student t
            expected *= degrees / (degrees - 2) * (1 + 1 / n)
        bandwidth = np.sqrt(max(expected - variance, expected / n))
        densities.append(KernelDensity(CENTRES[share > 0], share[share > 0], float(bandwidth)))
    return densities


def expected_auc(counts: np.ndarray, weighted: np.ndarray | None = None) -> float | None:
    """Returns the densities' AUC. Unlike the plain AUC it still ranks models that make no error."""
    others, cancers = class_densities(counts, weighted)
    if others is None or cancers is None:
        return None
    gaps = (cancers.logits[:, None] - others.logits) / np.hypot(cancers.bandwidth, others.bandwidth)
    return float(cancers.shares @ ndtr(gaps) @ others.shares)


def first_within_noise_of_best(
    aucs: Sequence[float | None], counts: np.ndarray, standard_errors: float = 0.5
) -> int:
    """Returns the first head that is not clearly behind the best. counts: each class's images."""
    # On the probit scale an AUC's standard error depends on the numbers of images alone. The
    # heads share those images, so a fraction of it is noise in their differences.
    probits = ndtri(np.clip([auc or 0 for auc in aucs], 1e-9, 1 - 1e-9))
    noise = standard_errors * np.sqrt((0.5 / counts.clip(1)).sum())
    return int(np.argmax(probits >= probits.max() - noise))

"""Calibration and the threshold, from validation histograms."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, softmax

from oncofed.metrics.histogram import CENTRES, class_densities
from oncofed.metrics.settings import DecisionSettings

_ONE_SIDED = 0.95  # the rate to hold for the only class that validation has
_STANDARD_ERRORS = 1.5  # by which validation must differ to move the threshold
_LEAST_SCALE = 0.01  # positive, so that calibration never changes the ranking
# How far the calibration's scale and shift are expected to stray. A closed-form head that was
# fitted to one site's images gives nearly the right odds there already.
# A head from noisy sums is centred better than noisy scores could centre it, but not scaled.
LOOSE, TIGHT, NOISY = (1.0, 2.0), (0.15, 0.3), (0.4, 0.25)


@dataclass(frozen=True)
class Decision:
    """A calibration and a threshold, which turn logits into probabilities and calls."""

    scale: float = 1.0
    shift: float = 0.0
    threshold: float = 0.5  # cancer is called at or above this probability
    # Named classes each have their own. The call is the one that is furthest above its threshold.
    shifts: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        scaled = self.scale * np.asarray(logits, np.float64)
        if self.shifts:
            return softmax(scaled + self.shifts, axis=-1)
        return expit(scaled + self.shift)

    def calls(self, logits: np.ndarray) -> np.ndarray:
        if self.thresholds:
            return (self.probabilities(logits) / self.thresholds).argmax(axis=-1)
        return (self.probabilities(logits) >= self.threshold).astype(int)


def decide(
    counts: np.ndarray,
    settings: DecisionSettings,
    *,
    neutral_logit: float,
    prior_odds: float,
    prior_std: tuple[float, float] = LOOSE,
) -> tuple[Decision, str | None]:
    """Returns the decision, and a warning if validation could not give the one asked for.

    neutral_logit: what training treated as a toss-up between equally common classes.
    prior_odds: of cancer, among training images.
    """
    calibrated = Decision()
    if settings.calibrate:
        prior = np.array([1.0, np.log(prior_odds) - neutral_logit])
        calibrated = _calibration(counts, prior, np.array(prior_std))
    has_target = settings.target_sensitivity or settings.target_specificity
    if settings.threshold == "half" and not has_target:
        return calibrated, None
    logit, warning = _threshold_logit(counts, settings, neutral_logit)
    threshold = float(calibrated.probabilities(np.array(logit)))
    return Decision(calibrated.scale, calibrated.shift, threshold), warning


def _threshold_logit(
    counts: np.ndarray, settings: DecisionSettings, neutral_logit: float
) -> tuple[float, str | None]:
    others, cancers = class_densities(counts)
    if cancers and settings.target_sensitivity:
        return cancers.quantile(1 - settings.target_sensitivity), None
    if others and settings.target_specificity:
        return others.quantile(settings.target_specificity), None
    if others and cancers:
        return _balanced_logit(counts, neutral_logit), None
    cure = "More validation images (--validation-share) would give a better one."
    # A model underrates new cancers when it has seen few, so lean on the class that is known.
    if others:
        return min(neutral_logit, others.quantile(_ONE_SIDED)), (
            "Validation has no positive case, so the threshold is the model's own, lowered where "
            f"{_ONE_SIDED:.0%} specificity allows. {cure}"
        )
    if cancers:
        return max(neutral_logit, cancers.quantile(1 - _ONE_SIDED)), (
            "Validation has only positive cases, so the threshold is the model's own, raised where "
            f"{_ONE_SIDED:.0%} sensitivity allows. {cure}"
        )
    return (
        neutral_logit,
        f"Validation is empty, so the threshold is the model's own. {cure}",
    )


def _balanced_logit(counts: np.ndarray, neutral_logit: float) -> float:
    """Moves from the neutral logit towards equal error rates, as far as the data warrants."""
    others, cancers = filter(None, class_densities(counts, cautious=False))
    ends = (*others.span, *cancers.span)
    cut = brentq(lambda z: others.below(z) + cancers.below(z) - 1, min(ends), max(ends))
    # The cut lies about midway between the classes' means, which gives its sampling variance.
    noise_variance = (
        _STANDARD_ERRORS**2 * ([others.variance, cancers.variance] / counts.sum(axis=1)).sum() / 4
    )
    gap = cut - neutral_logit
    return neutral_logit if gap**2 <= noise_variance else float(cut - noise_variance / gap)


def _calibration(counts: np.ndarray, prior: np.ndarray, prior_std: np.ndarray) -> Decision:
    """Fits Platt scaling, with a normal prior that holds it steady on few or separable images."""
    if not counts.any(axis=1).all():
        return Decision(*prior.tolist())
    used = counts.any(axis=0)
    others, cancers = counts[:, used]
    inputs = np.column_stack([CENTRES[used], np.ones(used.sum())])

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        z, z_scores = inputs @ parameters, (parameters - prior) / prior_std
        value = (
            others @ np.logaddexp(0, z) + cancers @ np.logaddexp(0, -z) + z_scores @ z_scores / 2
        )
        return value, ((others + cancers) * expit(z) - cancers) @ inputs + z_scores / prior_std

    fitted = minimize(loss, prior, jac=True, bounds=[(_LEAST_SCALE, None), (None, None)])
    return Decision(*fitted.x.tolist())

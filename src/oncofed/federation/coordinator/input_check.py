"""Sets the limits past which a model withholds its call. They were chosen on skin lesions."""

import math

import torch
from torch import Tensor

from oncofed.algorithms.heads.private_head import Solution
from oncofed.base.tensors import Tensors
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.roster import Roster
from oncofed.models.input_check import InputCheck, stride_for

FEWEST_PATIENTS = 30
_FAR, _BLURRED = 3.0, 2.8  # standard deviations
_LEAST_SPREADS = 0.1, 0.15  # of the logs of distance and of sharpness
# Under ε the distances' spread is not known. These are the limit's log, over the usual distance,
# and the usual length of an image's own part, beside the mean of unit-length features.
_PRIVATE_MARGIN, _OWN_PART = 0.6, 0.3


def from_sites(
    aggregator: Aggregator, trainers: Roster, weights: Tensors, n_features: int
) -> InputCheck | None:
    """Asks for two totals. Returns None if a site fails, or if the patients are too few."""
    first = aggregator.total(queries.SumUsualFeatures(weights), list(trainers))
    if first.failures or (patients := float(first.sums["counts"][1])) < FEWEST_PATIENTS:
        return None
    centre, scale = _coarse(*_mean_and_deviation(first.sums))
    second = aggregator.total(queries.SumDistances(weights, centre, scale), list(trainers))
    if second.failures:
        return None
    means, spreads = _mean_and_deviation(second.sums)
    # Few patients understate the spread, and lie nearer to their own mean than new ones will.
    spreads = spreads.clamp(min=spreads.new_tensor(_LEAST_SPREADS)) * (1 + 2 / patients**0.5)
    stride = stride_for(n_features)
    n_measured = len(range(0, n_features, stride))
    return InputCheck(
        stride=stride,
        centre=centre[:n_measured].tolist(),
        scale=scale[:n_measured].tolist(),
        usual_distance=round(float(means[0]), 2),
        most_distance=round(float(means[0] + _FAR * spreads[0]), 2),
        least_sharpness=round(float(means[1] - _BLURRED * spreads[1]), 1),
    )


def _mean_and_deviation(total: Tensors) -> tuple[Tensor, Tensor]:
    mean = total["sums"] / total["counts"][0]
    return mean, (total["squares"] / total["counts"][0] - mean**2).clamp(min=0).sqrt()


def _coarse(mean: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
    """Rounds each deviation to half an octave, and each mean to a whole deviation.

    One patient then hardly ever changes a stored number, and distances grow by only 4%.
    """
    floor = 0.05 * deviation[deviation > 0].mean().nan_to_num(1)
    scale = 2 ** ((2 * (deviation + floor).log2()).round() / 2)
    return (mean / scale).round() * scale, scale


def from_noisy_head(
    solution: Solution, features_summed: int, noise_stds: tuple[float, float]
) -> InputCheck | None:
    """Makes the check from the noisy sums that gave a private head, and so spends nothing more.

    noise_stds: in each entry of the total of unit-length features, and in each count of lengths.
    """
    axes, patients = solution.shrinkage_axes, float(solution.counts.sum())
    if patients < FEWEST_PATIENTS:
        return None
    # Noise in the mean direction adds to every distance, unless further axes have taken it off.
    noise = axes.shape[1] * (noise_stds[0] / patients) ** 2 * (len(axes) == 1)
    own_share = _OWN_PART**2 / (_OWN_PART**2 + noise)
    margin = math.log1p(own_share * math.expm1(2 * _PRIVATE_MARGIN)) / 2
    usual, doubt = float(solution.lengths[0].log()), noise_stds[1] / patients
    return InputCheck(
        features_summed=features_summed,
        centre=(0,) * axes.shape[1],
        scale=(1,) * axes.shape[1],
        shrinkage_axes=torch.round(axes, decimals=6).tolist(),
        usual_distance=usual + 2 * doubt,
        most_distance=usual + 2 * doubt + margin,
        usual_offset=1 - own_share,
    )

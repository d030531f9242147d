"""A head from three noisy sums of frozen features, each of which one patient moves by 1 at most.

1. *Directions.* Features share a large mean, which says nothing. Its direction is projected out.
2. *Products.* The axes along which features vary far more than the noise does are then shrunk, so
   that they no longer use up an image's length of 1. This is left out where the noise is too large.
3. *Contrasts.* What remains gives each class's mean, and so a linear discriminant.

Covariates lie within bounds that the study states, and take a fixed part of the third sum.

Least squares on frozen features does well under small ε: Mehta et al., 2022, arXiv:2211.13403.
The constants were chosen on the folds of seed 0, of skin lesions and of TCGA's lungs.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from oncofed.algorithms.heads.contract import HeadSolver
from oncofed.algorithms.heads.triangles import mirrored, triangle_of
from oncofed.base.tensors import Tensors

# Labels; weights, which add up to 1 over a patient's images; and float64 (images, features).
Batches = Iterable[tuple[Tensor, Tensor, Tensor]]
# Each part of a release is multiplied by the root of its share, which keeps the whole within 1.
_PARTS = {"counts": 0.2, "directions": 0.8}, {"contrasts": 0.84, "sums": 0.1, "lengths": 0.06}
_FACTORS = Tensors(
    {n: torch.tensor(s, dtype=torch.float64).sqrt() for part in _PARTS for n, s in part.items()}
)
OCTAVES = torch.arange(-9, 13, 1.5).double()  # about which lengths are counted
_MOST_NOISE = 0.15  # its largest eigenvalue, over the patients, for products to be worth their cost
_FEW = 192  # features
_WITHIN_SITES = 0.5  # balancing fully would leave little of a site with few cancers above the noise
_TRUST = 6  # deviations of a noisy count, at which a site's own rates are half believed
_LARGEST_GAP = 12.0  # between two classes' mean log odds
# Of the usual projection on the mean direction: the least that a site's slides have on the other
# sites' part of it, and on their own. Both were chosen on TCGA's lungs and kidneys.
_ON_OTHERS, _ON_OWN = 0.4, 0.8
_COVARIATES_SHARE = 0.1  # of a patient's squared length of 1, in the contrasts
# Bounds take a number to within ±1, where its variance is taken to be this. Each category's is
# doubled, since being in one says as much as not being in the others.
_NUMBER_VARIANCE, _CATEGORY_VARIANCE = 0.25, 0.5


def directions(batches: Batches, width: int, classes: int) -> Tensors:
    """Returns a site's first release: its class counts, and the sum of its unit-length features."""
    counts, total = torch.zeros(classes).double(), torch.zeros(width).double()
    for labels, weights, features in batches:
        counts.index_add_(0, labels, weights)
        total += weights @ _unit(features)
    return _scaled(counts=counts, directions=total)


def products(batches: Batches, shrinkage_axes: Tensor) -> Tensors:
    """Returns a site's second release: the second moment of its shrunken, unit-length features.

    shrinkage_axes: (axes, features), as `_shrunk` takes them.
    """
    square = shrinkage_axes.new_zeros(shrinkage_axes.shape[1], shrinkage_axes.shape[1])
    for _, weights, features in batches:
        rows = _unit(_each_shrunk(features, shrinkage_axes))
        square.addmm_(rows.T * weights, rows)
    return Tensors({"products": triangle_of(square) * _twice_off_the_diagonal(len(square))})


def contrasts(
    batches: Batches, shrinkage_axes: Tensor, rates: Tensor, covariates: Sequence[int] = ()
) -> Tensors:
    """Returns a site's third release.

    rates: of the classes, which each label is set against.
    covariates: how many of the inputs each one has. They follow the features.
    """
    residuals = torch.eye(len(rates)) - rates
    residuals = (residuals / residuals.norm(dim=1).max().clamp(min=1e-6)).nan_to_num(0)
    return contrasts_by(batches, shrinkage_axes, residuals, covariates)


def contrasts_by(
    batches: Batches, shrinkage_axes: Tensor, residuals: Tensor, covariates: Sequence[int]
) -> Tensors:
    """Returns that release for any residuals: a row for each label, of length 1 at most."""
    scales = _block_scales(width := shrinkage_axes.shape[1], covariates)
    by_class = shrinkage_axes.new_zeros(residuals.shape[1], len(scales))
    total, lengths = shrinkage_axes.new_zeros(len(scales)), torch.zeros_like(OCTAVES)
    for labels, weights, inputs in batches:
        shrunk = _each_shrunk(inputs[:, :width], shrinkage_axes)
        bounded = _no_longer_than(inputs[:, width:], len(covariates) ** 0.5)
        rows = torch.cat([_unit(shrunk), bounded], dim=1) * scales
        by_class.addmm_(residuals[labels].T * weights, rows)
        total += weights @ rows
        gaps = (shrunk.norm(dim=1).log2()[:, None] - OCTAVES).abs() / OCTAVES.diff()[0]
        lengths += weights @ (1 - gaps).nan_to_num(0).clamp(min=0)
    return _scaled(contrasts=by_class, sums=total, lengths=lengths)


def noise_in_parts(of_directions: float, of_contrasts: float) -> tuple[float, float]:
    """Returns the noise in the sum of directions and in a count of lengths, from the releases'."""
    return of_directions / float(_FACTORS["directions"]), of_contrasts / float(_FACTORS["lengths"])


def rates_at_site(pooled: Tensor, counts: Tensor, noise_std: float) -> Tensor:
    """Returns class rates between the federation's and a site's own.

    They keep the site's look from standing for a class.
    counts: the site's noisy ones, whose noise has the deviation `noise_std`.
    """
    doubt = _TRUST * noise_std + 1
    return pooled.lerp((counts + doubt * pooled) / (counts.sum() + doubt), _WITHIN_SITES)


def are_unlike(features: Tensor, total: Tensors, noise_variance: float, share: float) -> Tensor:
    """Says of each row whether it lacks the pattern of large and small that an encoder gives.

    A row of the same encoder projects on the mean direction about as far as that does on itself.
    total: of `directions`. share: of its patients, those of the site whose rows these are.
    """
    total, noise_variance = _unscaled(total), noise_variance / float(_FACTORS["directions"]) ** 2
    pattern = total["directions"] - total["directions"].mean()
    squared_length = float(pattern @ pattern) - len(pattern) * noise_variance
    is_clear = squared_length > 3 * noise_variance * (2 * len(pattern)) ** 0.5
    length, patients = max(squared_length, 0) ** 0.5, float(total["counts"].sum().clamp(min=1))
    least = (share * _ON_OWN + (1 - share) * _ON_OTHERS) * length**2 / patients
    doubt = noise_variance**0.5 * min(1.25 * length / patients, 1)  # in a site's mean projection
    return ((_unit(features) * pattern).sum(dim=1) < least - doubt) & is_clear


@dataclass(frozen=True)
class Solution:
    """A discriminant with the sums that it was solved from, so that terms can be taken out again.

    It is all made of noisy totals, and so whatever is computed from it costs no further privacy.
    """

    contrasts: Tensor  # (classes, inputs), as `contrasts` gives them
    sums: Tensor  # (inputs,), likewise
    counts: Tensor  # of each class's patients
    rates: Tensor  # of the classes, as the sites were told them
    shrinkage_axes: Tensor
    shrinkage: Tensor  # (classes, inputs)
    scales: Tensor  # (inputs,), by which the sums' features and covariates were multiplied
    variances: Tensor  # (inputs,), within the classes
    lengths: Tensor  # (inputs,), by which the head's inputs are divided

    def head(self, solver: HeadSolver) -> tuple[Tensor, Tensor]:
        """Returns each class's weights and bias, for equally common classes."""
        total = _unscaled(Tensors({"contrasts": self.contrasts, "sums": self.sums}))
        sums = _centred(total["contrasts"]) / self.scales
        means = sums * (self.shrinkage / self.counts[:, None])  # about the mean of all
        means = solver.constrained(means, self.counts)
        fit, width = means / self.variances, self.shrinkage_axes.shape[1]
        centre = total["sums"] / self.scales / float(self.counts.sum())
        weights = torch.cat([_shrunk(fit[:, :width], self.shrinkage_axes), fit[:, width:]], dim=1)
        return weights / self.lengths, -(fit * (means / 2 + centre)).sum(dim=1)

    def without(self, term: Tensors, counts: Tensor | float = 0) -> "Solution":
        """Takes a term of `contrasts` out of the totals. counts: its patients, if they are many."""
        return replace(
            self,
            contrasts=self.contrasts - term["contrasts"],
            sums=self.sums - term["sums"],
            counts=(self.counts - counts).clamp(min=1),
        )

    def reading_only(self, *, covariates: bool) -> "Solution":
        """Returns the discriminant of the covariates alone, or else of the image alone."""
        is_covariate = torch.arange(len(self.sums)) >= self.shrinkage_axes.shape[1]
        return replace(self, shrinkage=self.shrinkage * (is_covariate == covariates))

    def of_only(self, term: Tensors, counts: Tensor) -> "Solution":
        """Returns the discriminant of one term of `contrasts` by itself."""
        return replace(
            self, contrasts=term["contrasts"], sums=term["sums"], counts=counts.clamp(min=1)
        )


class PrivateHead:
    """The coordinator's side, which solves the head. `noise_std` is of the noise in a total."""

    def __init__(self, total: Tensors) -> None:
        """total: of `directions`."""
        total = _unscaled(total)
        self.counts = total["counts"].clamp(min=1)
        self.rates = self.counts / self.counts.sum()
        self.shrinkage_axes = _unit(total["directions"][None])
        self._patients, self._width = float(self.counts.sum()), self.shrinkage_axes.shape[1]
        self._covariance: Tensor | None = None  # of the shrunken features, at length 1

    def gains_from_products(self, noise_std: float) -> bool:
        return self._noise_edge(noise_std) < _MOST_NOISE * self._patients

    def whiten(self, total: Tensors, noise_std: float, *, fully: bool = False) -> None:
        """Adds the axes of large variance to those that are shrunk. total: of `products`.

        fully: down to nearer the variance of the rest, which is far less among many features.
        """
        square = mirrored(total["products"] / _twice_off_the_diagonal(self._width))
        variances, axes = torch.linalg.eigh(self._shrunk_square(square))
        is_real = variances > (edge := self._noise_edge(noise_std))
        # Noise pushes an eigenvalue λ out to λ + edge² / 4λ.
        variances = (variances[is_real] + (variances[is_real] ** 2 - edge**2).sqrt()) / 2
        penalty = (
            edge * (min(0.5, _FEW / 2 / self._width) if fully else 0.5) + 1e-3 * self._patients
        )
        kept = (penalty / (variances + penalty)).sqrt()
        self.shrinkage_axes = torch.cat(
            [self.shrinkage_axes, (axes[:, is_real] * (1 - kept).sqrt()).T]
        )
        remaining = self._patients - float((variances * (1 - kept**2)).sum())
        self._covariance = self._shrunk_square(square) / max(remaining, 0.01 * self._patients)

    def solve(self, total: Tensors, noise_std: float, covariates: Sequence[int] = ()) -> Solution:
        """Solves the discriminant. total: of `contrasts`."""
        classes, width = len(self.counts), self._width
        scales, unscaled = _block_scales(width, covariates), _unscaled(total)
        sums = _centred(unscaled["contrasts"])
        noise = (1 - 1 / classes) * (noise_std / _FACTORS["contrasts"]) ** 2  # in each entry
        shrinkage = torch.cat(
            [_james_stein(block, noise) for block in sums.tensor_split([width], 1)], 1
        )
        longest = (torch.eye(classes) - self.rates).norm(dim=1).max()
        means = (sums / scales * (shrinkage * longest / self.counts[:, None]))[:, :width]
        gap = float(torch.pdist(means).square().mean())
        variances = [max(self._variance_along(means), gap / _LARGEST_GAP)] * width
        for n_inputs in covariates:  # a number has two: its value, and whether that is blank
            variances += [_NUMBER_VARIANCE if n_inputs == 2 else _CATEGORY_VARIANCE] * n_inputs
        # A linear head cannot divide each image by its own length, so it takes the usual one.
        lengths = torch.ones_like(scales)
        lengths[:width] = _usual_length(unscaled["lengths"])
        return Solution(
            contrasts=total["contrasts"],
            sums=total["sums"],
            counts=self.counts,
            rates=self.rates,
            shrinkage_axes=self.shrinkage_axes,
            shrinkage=shrinkage * longest,
            scales=scales,
            variances=scales.new_tensor(variances),
            lengths=lengths,
        )

    def _variance_along(self, means: Tensor) -> float:
        """Returns the variance within the classes, along the axes in which they differ."""
        if self._covariance is None:  # a guess between the average axis's and the largest
            return (_MOST_NOISE / self._width) ** 0.5
        axes = _unit(means)
        total = (axes @ self._covariance * axes).sum(dim=1)
        between = (axes @ means.T).square() @ self.rates
        return max(float((total - between).mean()), 1 / self._width)

    def _shrunk_square(self, square: Tensor) -> Tensor:
        return _shrunk(_shrunk(square, self.shrinkage_axes).T, self.shrinkage_axes)

    def _noise_edge(self, noise_std: float) -> float:
        """Returns the largest eigenvalue of a symmetric matrix of noise."""
        return noise_std * (2 * self._width) ** 0.5


def _centred(contrasts: Tensor) -> Tensor:
    """Makes the classes' contrasts add up to 0, as they do but for noise."""
    return contrasts - contrasts.mean(dim=0)


def _james_stein(rows: Tensor, noise_variance: Tensor) -> Tensor:
    """Returns for each entry the factor by which James and Stein's estimator shrinks its row."""
    factors = 1 - rows.shape[1] * noise_variance / rows.square().sum(dim=1, keepdim=True)
    return factors.clamp(min=0.05).expand_as(rows)


def _block_scales(width: int, covariates: Sequence[int]) -> Tensor:
    """Returns the factor on each input that keeps features and covariates together within 1."""
    share, n_inputs = _COVARIATES_SHARE * bool(covariates), sum(covariates)
    squares = [1 - share] * width + [share / max(len(covariates), 1)] * n_inputs
    return torch.tensor(squares, dtype=torch.float64).sqrt()


def _no_longer_than(rows: Tensor, limit: float) -> Tensor:
    return _unit(rows) * rows.norm(dim=1, keepdim=True).nan_to_num(0).clamp(max=limit)


def _usual_length(counts: Tensor) -> Tensor:
    first = int((counts[:-1] + counts[1:]).argmax())
    pair = counts[first : first + 2].clamp(min=1e-9)
    return 2 ** (pair @ OCTAVES[first : first + 2] / pair.sum())


def _shrunk(rows: Tensor, shrinkage_axes: Tensor) -> Tensor:
    """Shrinks rows along each axis, whose squared length is the share to take off along it."""
    return rows - rows @ shrinkage_axes.T @ shrinkage_axes


def _each_shrunk(rows: Tensor, shrinkage_axes: Tensor) -> Tensor:
    """Shrinks one row at a time, since a matrix product rounds a row by its place among the rest.

    Axes that leave nothing but that rounding would let one patient change every other's term.
    """
    return torch.cat([_shrunk(row[None].clone(), shrinkage_axes) for row in rows])


def _unit(rows: Tensor) -> Tensor:
    """Scales rows to length 1. One that is not finite becomes 0, since an error would reveal it."""
    lengths = rows.norm(dim=1, keepdim=True)
    return torch.where(lengths.isfinite(), rows / lengths.clamp(min=1e-30), 0)


def _twice_off_the_diagonal(width: int) -> Tensor:
    """Returns the factors that give a triangle the same length as its whole matrix."""
    return triangle_of(2 - torch.eye(width).double()).sqrt()


def _scaled(**parts: Tensor) -> Tensors:
    return Tensors(parts) * _FACTORS.only(parts)


def _unscaled(total: Tensors) -> Tensors:
    return total / _FACTORS.only(total)

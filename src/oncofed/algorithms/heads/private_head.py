"""A head from three noisy sums of frozen features, each of which one patient moves by 1 at most.

1. *Directions.* Features share a large mean, which says nothing. Its direction is projected out.
2. *Products.* The axes along which features vary far more than the noise does are then shrunk, so
   that they no longer use up an image's length of 1. This is left out where the noise is too large.
3. *Contrasts.* What remains gives each class's mean, and so a linear discriminant.

Least squares on frozen features does well under small ε: Mehta et al., 2022, arXiv:2211.13403.
The constants were chosen on the folds of seed 0, of skin lesions and of TCGA's lungs.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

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
_WITHIN_SITES = 0.5  # balancing fully would leave little of a site with few cancers above the noise
_TRUST = 6  # deviations of a noisy count, at which a site's own rates are half believed
_LARGEST_GAP = 12.0  # between two classes' mean log odds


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


def contrasts(batches: Batches, shrinkage_axes: Tensor, rates: Tensor) -> Tensors:
    """Returns a site's third release. rates: of the classes, which each label is set against."""
    residuals = torch.eye(len(rates)) - rates
    residuals = (residuals / residuals.norm(dim=1).max().clamp(min=1e-6)).nan_to_num(0)
    by_class = shrinkage_axes.new_zeros(len(rates), shrinkage_axes.shape[1])
    total, lengths = shrinkage_axes.new_zeros(shrinkage_axes.shape[1]), torch.zeros_like(OCTAVES)
    for labels, weights, features in batches:
        rows = _unit(shrunk := _each_shrunk(features, shrinkage_axes))
        by_class.addmm_(residuals[labels].T * weights, rows)
        total += weights @ rows
        gaps = (shrunk.norm(dim=1).log2()[:, None] - OCTAVES).abs() / OCTAVES.diff()[0]
        lengths += weights @ (1 - gaps).nan_to_num(0).clamp(min=0)
    return _scaled(contrasts=by_class, sums=total, lengths=lengths)


def rates_at_site(pooled: Tensor, counts: Tensor, noise_std: float) -> Tensor:
    """Returns class rates between the federation's and a site's own.

    They keep the site's look from standing for a class.
    counts: the site's noisy ones, whose noise has the deviation `noise_std`.
    """
    doubt = _TRUST * noise_std + 1
    return pooled.lerp((counts + doubt * pooled) / (counts.sum() + doubt), _WITHIN_SITES)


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

    def whiten(self, total: Tensors, noise_std: float) -> None:
        """Adds the axes of large variance to those that are shrunk. total: of `products`."""
        square = mirrored(total["products"] / _twice_off_the_diagonal(self._width))
        variances, axes = torch.linalg.eigh(self._shrunk_square(square))
        is_real = variances > (edge := self._noise_edge(noise_std))
        # Noise pushes an eigenvalue λ out to λ + edge² / 4λ.
        variances = (variances[is_real] + (variances[is_real] ** 2 - edge**2).sqrt()) / 2
        penalty = edge / 2 + 1e-3 * self._patients
        kept = (penalty / (variances + penalty)).sqrt()
        self.shrinkage_axes = torch.cat(
            [self.shrinkage_axes, (axes[:, is_real] * (1 - kept).sqrt()).T]
        )
        remaining = self._patients - float((variances * (1 - kept**2)).sum())
        self._covariance = self._shrunk_square(square) / max(remaining, 0.01 * self._patients)

    def solve(self, total: Tensors, noise_std: float) -> tuple[Tensor, Tensor]:
        """Returns each class's weights and bias, for equally common classes.

        total: of `contrasts`.
        """
        total, classes = _unscaled(total), len(self.counts)
        # The classes' contrasts add up to 0, but for noise.
        sums = total["contrasts"] - total["contrasts"].mean(dim=0)
        noise = self._width * (1 - 1 / classes) * (noise_std / _FACTORS["contrasts"]) ** 2
        shrinkage = (1 - noise / sums.square().sum(dim=1)).clamp(min=0.05)  # James and Stein's
        longest = (torch.eye(classes) - self.rates).norm(dim=1).max()
        means = sums * (shrinkage * longest / self.counts)[:, None]  # about the mean of all
        gap = float(torch.pdist(means).square().mean())
        fit = means / max(self._variance_along(means), gap / _LARGEST_GAP)
        biases = -(fit * (means / 2 + total["sums"] / self._patients)).sum(dim=1)
        # A linear head cannot divide each image by its own length, so it takes the usual one.
        return _shrunk(fit, self.shrinkage_axes) / _usual_length(total["lengths"]), biases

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

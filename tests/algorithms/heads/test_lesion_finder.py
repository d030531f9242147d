import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from oncofed.algorithms.heads.lesion_finder import patch_sums, solve_finder


@pytest.mark.parametrize("earlier", [torch.zeros(5), torch.linspace(-0.2, 0.1, 5)])
def test_the_sites_sums_give_the_weighted_ridge_fit_of_all_patches(earlier):
    random = np.random.default_rng(0)
    in_box = (np.arange(30) < random.integers(1, 6, (12, 1))).astype("f")
    tissue = np.broadcast_to(np.arange(30) < 25, in_box.shape).astype("f")
    features = (random.normal(size=(12, 30, 5)) * [1, 2, 3, 4, 5] + in_box[..., None]).astype("f")
    films = [tuple(map(torch.tensor, own)) for own in zip(features, in_box, tissue, strict=True)]
    first, *others = (patch_sums(own, earlier) for own in (films[:5], films[5:], []))
    total = sum(others, first)
    assert total["counts"].tolist() == [12, 2]

    other = tissue * (1 - in_box) * np.exp(features @ earlier.numpy() / 0.6)
    parts = [own / own.sum(axis=1, keepdims=True) / 12 for own in (other, in_box)]
    weights, rows = (0.9 * parts[0] + 0.1 * parts[1]).ravel(), features.reshape(-1, 5)
    deviation = np.sqrt(np.cov(rows.T, aweights=weights, bias=True).diagonal())
    deviation += 0.05 * deviation.mean()
    fit = Ridge(alpha=5e-5).fit(rows / deviation, in_box.ravel(), weights).coef_ / deviation
    gap = (parts[1] - parts[0]).ravel() @ rows
    np.testing.assert_allclose(solve_finder(total), fit / (fit @ gap), rtol=1e-3)

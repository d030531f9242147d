import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from oncofed.algorithms.heads import ridge

WIDTH = 6


def sites_of(counts, seed=0):
    random = np.random.default_rng(seed)
    labels = [np.repeat([0, 1], count) for count in counts]
    return [
        (
            y,
            random.normal(size=(len(y), WIDTH)) * np.arange(1, 7)
            + y[:, None]
            + random.normal(size=WIDTH),
        )
        for y in labels
    ]


def regression(sites):
    counts = np.array([np.bincount(y, minlength=2) for y, _ in sites])
    sums = [ridge.RidgeSolver(2).moments([(y, torch.tensor(x))], x.shape[1]) for y, x in sites]
    return ridge.RidgeSolver(2).fit(zip(sums, counts, strict=True), ridge.Balance.of(counts))


def solved(sites, ridge_penalty):
    heads = regression(sites).heads([ridge_penalty])
    return np.r_[heads.weights[0], heads.biases[0]]


@pytest.mark.parametrize("counts", [[(50, 5)], [(40, 3), (5, 30), (9, 9)], [(30, 0), (0, 20)]])
def test_the_head_from_sums_is_ridge_regression_on_the_pooled_features(counts):
    sites = sites_of(counts)
    x = np.concatenate([features for _, features in sites])
    # Each class of a site weighs n₀n₁/(n₀+n₁) in all; sites of one class weigh the same.
    weights = np.concatenate(
        [
            (a * b / (a + b) or 1) / np.array([a, b])[labels]
            for (a, b), (labels, _) in zip(counts, sites, strict=True)
        ]
    )
    weights /= weights.sum()
    deviation = np.sqrt(weights @ (x - weights @ x) ** 2)
    deviation += 0.05 * deviation.mean()
    by_site = regression(sites).targets(0.02).numpy()
    assert by_site[:, 1] - by_site[:, 0] == pytest.approx(2)
    targets = np.concatenate([own[labels] for own, (labels, _) in zip(by_site, sites, strict=True)])
    pooled = Ridge(alpha=0.02 * WIDTH).fit(x / deviation, targets, sample_weight=weights)
    expected, ours = np.r_[pooled.coef_ / deviation, pooled.intercept_], solved(sites, 0.02)
    scale = ours[0] / expected[0]
    assert 2 <= scale <= 6.001
    np.testing.assert_allclose(ours, scale * expected, rtol=1e-8)


def test_a_feature_that_only_tells_the_site_gets_no_weight():
    sites = sites_of([(900, 100), (100, 900), (300, 0)])
    for number, (y, x) in enumerate(sites):
        x[:, 0] = number
        x[:, 1:] -= x[y == 0, 1:].mean(axis=0)
    assert abs(solved(sites, 0.01)[0]) < 0.05


def test_the_look_of_a_site_with_one_class_does_not_move_the_head():
    sites = sites_of([(40, 20), (30, 0)])
    shifted = [sites[0], (sites[1][0], sites[1][1] + 100)]
    np.testing.assert_allclose(solved(shifted, 0.01), solved(sites, 0.01), rtol=1e-6)
    assert not np.allclose(solved(sites[:1], 0.01), solved(sites, 0.01))


@pytest.mark.parametrize("ridge_penalty", [1e-4, 1e-3, 1e-2])
def test_new_images_do_not_lean_to_their_sites_common_class_when_features_outnumber_cancers(
    ridge_penalty,
):
    random, leans = np.random.default_rng(0), []
    for _ in range(10):
        looks = random.normal(size=(2, 200))
        labels = [np.repeat([0, 1], count) for count in [(150, 15), (15, 150)]]
        sites = [
            (y, look + random.normal(size=(165, 200)))
            for y, look in zip(labels, looks, strict=True)
        ]
        *weights, _ = solved(sites, ridge_penalty)
        leans.append((looks[1] - looks[0]) @ weights / np.linalg.norm(weights))
    assert abs(np.mean(leans)) < 0.25  # in deviations of the score

import numpy as np
import pytest
import torch
from scipy.linalg import block_diag
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from oncofed.algorithms.heads import discriminant
from oncofed.algorithms.heads.discriminant import Discriminant, DiscriminantSolver


def site(counts, seed, offset=0.0, width=5):
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), width))
    return labels, torch.tensor(noise + np.eye(width)[labels] + offset)


def head_of(*sites, classes=3, ridge_penalty=1e-12):
    sums = (DiscriminantSolver(classes).moments([own], own[1].shape[1]) for own in sites)
    return Discriminant.of_sites(sums, DiscriminantSolver(classes)).heads([ridge_penalty])


def centred(logits):
    return logits - logits.mean(axis=1, keepdims=True)


def test_one_site_gives_scikit_learns_discriminant_with_even_priors():
    labels, features = site([40, 40, 40], 0)
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(features, labels)
    ours = head_of((labels, features)).logits(features)[0].numpy()
    np.testing.assert_allclose(
        centred(ours), centred(theirs.decision_function(features)), atol=1e-6
    )


def test_the_means_are_those_of_generalised_least_squares_on_the_pooled_rows():
    sites = [
        site(c, n, offset=n / 2) for n, c in enumerate(([9, 4, 0], [0, 7, 5], [3, 0, 0], [2, 2, 8]))
    ]
    labels, rows = (np.concatenate(parts) for parts in zip(*sites, strict=True))
    spread = block_diag(*(np.eye(len(own)) + discriminant._SITE_VARIANCE for own, _ in sites))
    design = np.eye(3)[labels].T @ np.linalg.inv(spread)
    means = np.linalg.solve(design @ np.eye(3)[labels], design @ rows)
    residuals = rows - means[labels]
    weights = means @ np.linalg.inv(residuals.T @ residuals / len(rows))
    expected = rows @ weights.T - (weights * means).sum(axis=1) / 2
    ours = head_of(*sites).logits(torch.tensor(rows))[0].numpy()
    np.testing.assert_allclose(centred(ours), centred(expected), atol=1e-6)


def test_a_sites_look_is_not_taken_for_its_commonest_class():
    look = 4 * np.eye(5)[4]
    sites = site([200, 20, 20], 0, look), site([20, 200, 20], 1, -look), site([20, 20, 200], 2)
    pooled = np.concatenate([own for own, _ in sites]), torch.cat([own for _, own in sites])
    ours, naive = (h.weights[0, 0] - h.weights[0, 1] for h in (head_of(*sites), head_of(pooled)))
    assert abs(ours[4]) < 0.2 * ours[0] and naive[4] > 0.5 * naive[0]


@pytest.mark.parametrize("counts", [[10, 0, 10], [0, 6, 0], [1, 1, 0]])
def test_a_class_that_no_site_has_is_never_called(counts):
    labels, features = site(counts, 0)
    logits = head_of((labels, features), ridge_penalty=1e-3).logits(site([9, 9, 9], 1)[1])[0]
    assert logits.isfinite().all() and set(logits.argmax(dim=1).tolist()) <= set(labels)

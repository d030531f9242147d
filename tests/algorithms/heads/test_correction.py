import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from oncofed.algorithms.heads.correction import corrected


def site(patients, width, classes, seed=0):
    random = torch.Generator().manual_seed(seed)
    inputs = torch.randn(patients, width, generator=random) * torch.linspace(0.2, 3, width) + 1
    labels = (inputs[:, :classes] / inputs[:, :classes].std(dim=0)).argmax(dim=1)
    shared = (
        0.1 * torch.randn(classes, width, generator=random),
        torch.randn(classes, generator=random),
    )
    return inputs, labels, *shared


@pytest.mark.parametrize("shape", [(30, 80, 2), (80, 12, 2), (40, 25, 3)], ids=str)
def test_the_correction_is_ridge_regression_of_the_shared_heads_errors(shape):
    inputs, labels, weights, biases = site(*shape)
    found = corrected(inputs, labels, weights, biases, covariates=0)
    x, logits = inputs.numpy(), (inputs @ weights.T + biases).numpy()
    shared = (logits - logits.mean(axis=1, keepdims=True)) / 2
    errors = 2 * np.eye(shape[2])[labels] - 2 / shape[2] - shared
    deviation = x.std(axis=0, ddof=1)
    z = x / (deviation + 0.05 * deviation.mean()) / shape[1] ** 0.5
    expected = shared + Ridge(alpha=2).fit(z, errors).predict(z)
    np.testing.assert_allclose(inputs @ found.weights.T + found.biases, expected, atol=2e-4)
    for patient in range(0, len(x), 7):
        others = np.arange(len(x)) != patient
        without = Ridge(alpha=2).fit(z[others], errors[others]).predict(z[[patient]])[0]
        np.testing.assert_allclose(found.left_out[patient], shared[patient] + without, atol=2e-4)


def test_only_errors_that_follow_the_features_support_a_correction():
    verdicts = []
    for seed in range(10):
        inputs, labels, *_ = site(1000, 20, 2, seed)
        flat = torch.zeros(2, 20), torch.zeros(2)
        assert corrected(inputs, labels, *flat, covariates=0).is_supported
        by_chance = labels[torch.randperm(1000, generator=torch.Generator().manual_seed(seed))]
        verdicts.append(corrected(inputs, by_chance, *flat, covariates=0).is_supported)
    assert not any(verdicts)

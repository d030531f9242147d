import numpy as np
import pytest
from scipy.special import logit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from oncofed import Study
from oncofed.metrics.decision import Decision, decide
from oncofed.metrics.histogram import expected_auc, histogram

OTHERS, CANCERS = norm(-6, 1), norm(-3, 1)  # a model that calls everything benign at 0.5


def sample(others, cancers, seed=0):
    random = np.random.default_rng(seed)
    logits = np.r_[OTHERS.rvs(others, random), CANCERS.rvs(cancers, random)]
    return logits, np.repeat([0, 1], [others, cancers])


def decided(others, cancers, seed=0, **settings):
    counts = histogram(*sample(others, cancers, seed))
    return decide(counts, Study(**settings), neutral_logit=0, prior_odds=0.04)


def true_rates(decision):
    cut = (logit(decision.threshold) - decision.shift) / decision.scale
    return CANCERS.sf(cut), OTHERS.cdf(cut)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (0.933, 0.933)),
        ({"target_sensitivity": 0.99}, (0.99, 0.750)),
        ({"target_specificity": 0.99}, (0.750, 0.99)),
    ],
)
def test_with_ample_validation_the_threshold_is_the_true_one(settings, expected):
    decision, warning = decided(50_000, 50_000, **settings)
    assert true_rates(decision) == pytest.approx(expected, abs=0.008)
    assert warning is None


def test_five_validation_cancers_give_a_balanced_threshold():
    rates = np.array([true_rates(decided(120, 5, seed)[0]) for seed in range(100)])
    assert rates.mean(axis=0).min() > 0.91
    assert rates.min() > 0.7


def test_five_validation_cancers_meet_a_target_on_average():
    found = [true_rates(decided(120, 5, seed, target_sensitivity=0.95)[0]) for seed in range(100)]
    sensitivity, specificity = np.mean(found, axis=0)
    assert sensitivity > 0.94 and specificity > 0.7  # the lowest of five cancers would give 0.83


@pytest.mark.parametrize("settings", [{}, {"target_sensitivity": 0.9}])
def test_no_validation_cancer_does_not_mean_all_benign(settings):
    decision, warning = decided(120, 0, **settings)
    assert min(true_rates(decision)) > 0.85
    assert "no positive case" in warning


def test_no_validation_at_all_falls_back_on_the_training_prior():
    decision, warning = decided(0, 0)
    assert decision.threshold == pytest.approx(0.04 / 1.04)
    assert "Validation is empty" in warning


def test_calibration_is_logistic_regression_when_there_is_enough_data():
    logits, labels = sample(40_000, 10_000)
    reference = LogisticRegression(C=1e6, tol=1e-8).fit(logits[:, None], labels)
    decision, _ = decided(40_000, 10_000)
    expected = reference.predict_proba(logits[:, None])[:, 1]
    np.testing.assert_allclose(decision.probabilities(logits), expected, atol=0.01)


def test_calibration_on_five_cancers_beats_none():
    logits, labels = sample(24_000, 1_000, seed=999)

    def brier(decision):
        return np.mean((decision.probabilities(logits) - labels) ** 2)

    assert max(brier(decided(120, 5, seed)[0]) for seed in range(20)) < brier(Decision())


def test_the_paper_recipe_cuts_raw_probabilities_at_one_half():
    assert decided(100, 100, recipe="paper") == (Decision(1, 0, 0.5), None)


def test_expected_auc_is_the_auc_and_still_ranks_flawless_models():
    logits, labels = sample(3000, 3000)
    assert expected_auc(histogram(logits, labels)) == pytest.approx(
        roc_auc_score(labels, logits), abs=1e-3
    )
    narrow, wide = (
        histogram(np.array([-3, -1, gap, gap + 2.0]), np.array([0, 0, 1, 1])) for gap in (0, 3)
    )
    assert expected_auc(narrow) < expected_auc(wide) < 1

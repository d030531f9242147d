import numpy as np
import pytest
from arms import LABELS, MANY, arm, logits
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from oncofed.metrics.paired import Sample, samples_of, summary_of
from oncofed.metrics.scores import Predictions


def test_means_and_deviations_are_scikit_learns():
    values = logits(np.random.default_rng(0), 0.5)
    expected = {
        "auc": [roc_auc_score(LABELS, z) for z in values],
        "balanced_accuracy": [balanced_accuracy_score(LABELS, z > 0) for z in values],
    }
    for name, sample in arm(values).items():
        found = summary_of(sample)
        assert found.mean == pytest.approx(np.mean(expected[name]))
        assert found.deviation == pytest.approx(np.std(expected[name], ddof=1))


def test_with_endless_patients_it_is_the_paired_t_test_with_bonferronis_correction():
    one, other = [0.9, 0.8, 0.85, 0.7], [0.8, 0.75, 0.7, 0.68]
    ours, theirs = (Sample({s: np.full(9, v) for s, v in enumerate(x)}, MANY) for x in (one, other))
    found, exact = summary_of(ours - theirs, comparisons=5), stats.ttest_rel(one, other)
    assert found.interval == pytest.approx(tuple(exact.confidence_interval(0.99)), abs=1e-6)
    assert found.p == pytest.approx(5 * exact.pvalue, abs=1e-6)


def test_seeds_that_agree_on_the_same_patients_leave_the_binomial_doubt():
    values = logits(np.random.default_rng(1), 0.7, seeds=1).repeat(4, axis=0)
    found = summary_of(arm(values)["balanced_accuracy"])
    reach = 1.98 * np.sqrt(found.mean * (1 - found.mean) / 200)
    assert np.ptp(found.interval) / 2 == pytest.approx(reach, rel=0.12)


def test_folds_that_disagree_get_the_corrected_interval_of_nadeau_and_bengio():
    folds, labels = np.arange(1000) // 200, np.arange(1000) % 2
    right = np.arange(1000) % 200 < np.repeat([190, 100, 180, 120, 160], 200)
    calls = np.where(right, labels, 1 - labels)
    run = Predictions(labels, calls * 1.0, calls, np.arange(1000), 0 * labels)
    found = summary_of(samples_of({0: run}, ["accuracy"], {0: folds})["accuracy"])
    error = np.sqrt((1 / 5 + 1 / 4) * np.var([0.95, 0.5, 0.9, 0.6, 0.8], ddof=1))
    assert found.interval == pytest.approx(0.75 + np.array([-2.776, 2.776]) * error, abs=1e-3)

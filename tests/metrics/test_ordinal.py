import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

from oncofed.metrics.ordinal import kappa_within, ordinal_scores, with_ordinal_scores
from oncofed.metrics.scores import confusion_matrix
from oncofed.metrics.sums import unscored


def graded(random, size, classes=4):
    labels = random.integers(classes, size=size)
    return labels, (labels + random.normal(0, 1, size)).round().clip(0, classes - 1).astype(int)


@given(st.integers(0, 999), st.integers(3, 7))
def test_kappa_is_scikit_learns(seed, classes):
    labels, calls = graded(np.random.default_rng(seed), 30, classes)
    scores = ordinal_scores(confusion_matrix(labels, calls, classes))
    expected = cohen_kappa_score(labels, calls, labels=range(classes), weights="quadratic")
    assert scores["kappa"] == pytest.approx(expected)
    assert scores["within_one"] == pytest.approx(np.mean(abs(labels - calls) <= 1))


def test_one_class_has_no_kappa():
    assert np.isnan(ordinal_scores(np.array([[5, 1, 0], [0, 0, 0], [0, 0, 0]]))["kappa"])


@pytest.mark.parametrize(("patients", "images", "noise"), [(60, 1, 0), (60, 4, 0), (400, 1, 5)])
def test_kappas_interval_covers_the_truth(patients, images, noise):
    random, covered = np.random.default_rng(0), 0
    truth = ordinal_scores(confusion_matrix(*graded(random, 10**6), 4))["kappa"]
    for trial in range(150):
        matrix = images * confusion_matrix(*graded(random, patients), 4)
        matrix = random.normal(matrix, noise).round().clip(0).astype(int)
        counts = {"images": matrix.sum(), "groups": matrix.sum() // images, "noise_std": noise}
        test = unscored(4).test.model_copy(update=counts | {"confusion": matrix.tolist()})
        scored = with_ordinal_scores(unscored(4).model_copy(update={"test": test}), trial)
        covered += scored.intervals.kappa[0] <= truth <= scored.intervals.kappa[1]
    assert covered / 150 > 0.9


def test_calls_that_follow_only_the_site_have_no_kappa_within_sites():
    low, high = np.outer([8, 2, 0], [7, 3, 0]), np.outer([0, 3, 7], [0, 2, 8])
    assert ordinal_scores(low + high)["kappa"] > 0.7
    assert kappa_within(np.array([low, high])) == pytest.approx(0)
    assert kappa_within((low + high)[None]) == pytest.approx(ordinal_scores(low + high)["kappa"])

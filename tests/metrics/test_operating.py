import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_curve

from oncofed.metrics.intervals import scored
from oncofed.metrics.operating import net_benefit, operating_point, predictive_values
from oncofed.metrics.scores import Predictions


def drawn(seed, images=60, views=1):
    random = np.random.default_rng(seed)
    groups = np.arange(images) // views
    labels = (groups % 3 == 0) * 1
    given = expit(labels + random.normal(size=images).round(1))  # with ties
    return Predictions(labels, given, (given > 0.6) * 1, groups, 0 * labels)


def of_counts(tn, fp, fn, tp):
    labels, calls = (np.repeat(kind, [tn, fp, fn, tp]) for kind in ([0, 0, 1, 1], [0, 1, 0, 1]))
    return scored(
        Predictions(labels, calls * 0.8 + 0.1, calls, np.arange(len(labels)), 0 * labels), 0
    )


@pytest.mark.parametrize("at", [0.5, 0.8, 0.9, 0.99])
@pytest.mark.parametrize("seed", range(3))
def test_operating_points_are_read_off_scikit_learns_roc_curve(seed, at):
    found = drawn(seed, views=2)
    false, true, _ = roc_curve(found.labels, found.probabilities, drop_intermediate=False)
    for fixed, own, other in (("specificity", 1 - false, true), ("sensitivity", true, 1 - false)):
        point = operating_point(found, fixed, at, 0)
        assert point.value == pytest.approx(other[own >= at - 1e-12].max())
        assert 0 <= point.interval[0] <= point.value <= point.interval[1] <= 1


def test_one_class_has_no_operating_point():
    found = drawn(0)
    assert operating_point(found.only(found.labels == 0), "specificity", 0.9, 0).value is None


def test_predictive_values_follow_bayes_and_on_many_images_have_mercaldos_intervals():
    tested = of_counts(tn=900, fp=100, fn=200, tp=800)
    assert tested.test.npv == pytest.approx(900 / 1100)
    found = predictive_values(tested, 0.01)
    assert found.ppv.value == pytest.approx(0.008 / (0.008 + 0.099))
    assert found.npv.value == pytest.approx(0.891 / (0.891 + 0.002))
    errors = np.sqrt([0.2 / 800 + 0.9 / 100, 0.8 / 200 + 0.1 / 900])
    for own, error in zip((found.ppv, found.npv), errors, strict=True):
        assert np.diff(logit(own.interval))[0] == pytest.approx(2 * 1.96 * error, rel=0.04)


def test_no_false_alarm_on_few_images_promises_little_where_cancer_is_rare():
    ppv = predictive_values(of_counts(tn=20, fp=0, fn=2, tp=8), 0.01).ppv
    assert ppv.value == ppv.interval[1] == 1 and ppv.interval[0] < 0.05
    assert predictive_values(of_counts(tn=20, fp=0, fn=5, tp=0), 0.01).ppv.value is None


def test_net_benefit_is_that_of_vickers_and_elkins_example():
    """902 men, a threshold of 10%, and 65 true and 225 false positives."""
    labels = np.repeat([1, 0, 1, 0], [65, 225, 22, 590])
    given = np.repeat([0.1, 0.02], [290, 612])
    assert net_benefit(labels, given, np.array([0.1]))[0] == pytest.approx(0.0443, abs=5e-5)


def test_too_few_others_to_show_their_tail_leave_room_for_one_beyond_the_highest():
    """Five others, all below 200 cancers that a normal tail would overtake."""
    logits = np.concatenate([np.linspace(-2, 2, 5), np.linspace(2.1, 2.2, 200)])
    labels = np.repeat([0, 1], [5, 200])
    found = Predictions(labels, expit(logits), labels, np.arange(205), 0 * labels)
    point = operating_point(found, "specificity", 0.9, 0)
    assert point.value == 1 and point.interval[0] == 0

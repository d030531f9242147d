import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import chi2_contingency, f_oneway
from sklearn.metrics import roc_auc_score

from oncofed.metrics import sums
from oncofed.metrics.heterogeneity import TESTED, heterogeneity, heterogeneity_of_sums, terms_of
from oncofed.metrics.intervals import scored
from oncofed.metrics.scores import Predictions


def drawn(random, patients, views=1, gap=1.5):
    """A third have cancer. One patient's views agree closely."""
    labels = (np.arange(patients) % 3 == 0).astype(int).repeat(views)
    values = gap * labels + random.normal(size=patients).repeat(views)
    values = (values + 0.3 * random.normal(size=len(labels))).round(1)
    groups = np.arange(patients).repeat(views)
    return Predictions(labels, values, (values > gap / 2).astype(int), groups, labels * 0)


@pytest.mark.parametrize(("score", "label"), [("sensitivity", 1), ("specificity", 0)])
def test_with_one_image_a_patient_it_is_pearsons_test(score, label):
    random = np.random.default_rng(0)
    parts = {str(n): drawn(random, n, gap=n / 60) for n in (45, 90, 150)}
    counts = [np.bincount(own.predicted[own.labels == label]) for own in parts.values()]
    assert heterogeneity(score, parts)[0] == pytest.approx(chi2_contingency(counts).pvalue)


@pytest.mark.parametrize("label", [0, 1])
def test_either_classs_placements_average_to_the_auc(label):
    own = drawn(np.random.default_rng(1), 60)
    expected = roc_auc_score(own.labels, own.probabilities)
    assert terms_of("auc", own, label).mean() == pytest.approx(expected)


@pytest.mark.parametrize("score", TESTED)
@pytest.mark.parametrize("views", [1, 4])
def test_equal_subgroups_rarely_differ_and_unequal_ones_mostly_do(score, views):
    random = np.random.default_rng(2)

    def share_found(gaps, trials):
        draws = (
            {str(n): drawn(random, n, views, g) for n, g in zip((30, 90, 180), gaps, strict=True)}
            for _ in range(trials)
        )
        return np.mean([heterogeneity(score, parts)[0] < 0.05 for parts in draws])

    assert 0.015 < share_found((1.5, 1.5, 1.5), 400) < 0.08
    assert share_found((1.5, 0.3, 2.5), 40) > 0.8


def test_small_subgroups_are_left_out_and_flawless_ones_do_not_differ():
    random = np.random.default_rng(3)
    parts = {name: drawn(random, n, 4, gap=40) for name, n in (("a", 30), ("b", 27), ("c", 30))}
    assert heterogeneity("auc", parts) == (1, ["a", "c"])
    assert heterogeneity("specificity", parts) == (1, ["a", "b", "c"])
    assert heterogeneity("auc", {name: parts[name] for name in "ab"}) == (None, [])


def test_from_sums_alone_the_test_is_an_analysis_of_variance_over_patients():
    hits = [np.arange(size) < found for size, found in ((60, 45), (90, 54), (40, 22))]
    parts = {}
    for number, own in enumerate(hits):
        calls, groups = own.repeat(3) * 1, np.arange(len(own)).repeat(3)
        found = Predictions(0 * calls + 1, 0.2 + 0.6 * calls, calls, groups, 0 * calls)
        parts[str(number)] = sums.add_up(found, np.zeros(0, int), number)
    p, compared = heterogeneity_of_sums("sensitivity", parts)
    assert (
        p == pytest.approx(f_oneway(*(own * 1.0 for own in hits)).pvalue, rel=0.2)
        and len(compared) == 3
    )


def three_classes(random, images, gap):
    labels = np.arange(images) % 3
    probabilities = softmax(gap * np.eye(3)[labels] + random.normal(size=(images, 3)), axis=1)
    rows = np.arange(images)
    return Predictions(labels, probabilities, probabilities.argmax(1), rows, 0 * rows, tuple("xyz"))


@pytest.mark.parametrize("score", ["auc", "sensitivity", "specificity"])
def test_macro_scores_of_alike_subgroups_differ_one_time_in_twenty_and_unlike_ones_mostly(score):
    def rejected(other_gap):
        pairs = (
            {"a": three_classes(random, 90, 1), "b": three_classes(random, 150, other_gap)}
            for _ in range(400)
        )
        return np.mean([heterogeneity(score, own)[0] < 0.05 for own in pairs])

    random = np.random.default_rng(0)
    assert 0.025 < rejected(1) < 0.08 and rejected(2) > 0.85


def test_a_subgroup_of_one_class_has_no_macro_score_and_is_in_no_test():
    whole = three_classes(np.random.default_rng(0), 90, 9)
    single = whole.only(whole.labels == 0)
    found = scored(single, 0).test
    assert (found.sensitivity, found.f1, found.accuracy) == (None, None, 1)
    assert heterogeneity("sensitivity", {"a": whole, "b": whole, "c": single})[1] == ["a", "b"]

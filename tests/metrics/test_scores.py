import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import SHARED, rows_of
from scipy.stats import binom, binomtest, multinomial, norm
from sklearn import metrics as sk

from oncofed.metrics.intervals import differences, intervals, scored
from oncofed.metrics.scores import Predictions, as_numbers, from_confusion, score, within_sites
from oncofed.metrics.shortcuts import collapse_warning, site_aucs, site_warning


def predictions(labels, probabilities, groups=None, sites=None):
    labels, probabilities = np.array(labels, int), np.array(probabilities, float)
    groups = np.arange(len(labels)) if groups is None else np.array(groups)
    sites = np.array(["a"] * len(labels) if sites is None else sites)
    return Predictions(labels, probabilities, (probabilities >= 0.5).astype(int), groups, sites)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 10), st.integers(1, 3)), max_size=40))
def test_every_score_equals_scikit_learns_with_ties_and_weights(rows):
    y, tenths, w = np.array([(0, 2, 1), (1, 7, 1), *rows]).T
    p = tenths / 10
    called = p >= 0.5
    both = {"average": "weighted", "sample_weight": w}
    expected = {
        "auc": sk.roc_auc_score(y, p, sample_weight=w),
        "average_precision": sk.average_precision_score(y, p, sample_weight=w),
        "sensitivity": sk.recall_score(y, called, sample_weight=w),
        "specificity": sk.recall_score(y, called, pos_label=0, sample_weight=w),
        "balanced_accuracy": sk.balanced_accuracy_score(y, called, sample_weight=w),
        "accuracy": sk.accuracy_score(y, called, sample_weight=w),
        "precision": sk.precision_score(y, called, sample_weight=w),
        "npv": sk.precision_score(y, called, pos_label=0, sample_weight=w),
        "f1": sk.f1_score(y, called, sample_weight=w),
        "weighted_precision": sk.precision_score(y, called, **both),
        "weighted_recall": sk.recall_score(y, called, **both),
        "weighted_f1": sk.f1_score(y, called, **both),
        "loss": sk.log_loss(y, p, sample_weight=w),
        "brier": sk.brier_score_loss(y, p, sample_weight=w),
    }
    assert as_numbers(score(predictions(y, p), w.astype(float))) == pytest.approx(expected)


@pytest.mark.shared
def test_the_25_published_matrices_give_their_printed_scores():
    rows = rows_of(SHARED / "reference/published-aggregation.csv")
    misprints = {
        ("3", "scaffold", "specificity"): 0.8258,
        ("4", "fednova", "accuracy_percent"): 97.593,
    }
    assert len(rows) == 25
    for row in rows:
        ours = as_numbers(
            from_confusion(*(np.array(int(row[c])) for c in ("tn", "fp", "fn", "tp")))
        )
        ours |= {"recall": ours["sensitivity"], "accuracy_percent": 100 * ours["accuracy"]}
        if row["tp"] == row["fp"] == "0":  # printed as 0, but undefined
            assert ours.pop("precision") is None
        for name in ours.keys() & row.keys():
            printed = misprints.get((row["scenario"], row["method"], name), float(row[name]))
            assert ours[name] == pytest.approx(printed, abs=0.005 if "percent" in name else 0.001)


def test_an_undefined_score_is_none_not_zero():
    scores = as_numbers(score(predictions([0, 0], [0.1, 0.2])))
    undefined = {"auc", "average_precision", "sensitivity", "balanced_accuracy", "precision", "f1"}
    assert {name for name, value in scores.items() if value is None} == undefined
    assert set(as_numbers(score(predictions([], []))).values()) == {None}


def test_intervals_cover_the_truth_when_a_patients_images_are_alike():
    random, covered = np.random.default_rng(0), []
    for seed in range(60):
        labels = np.arange(80) % 2
        values = np.repeat(labels + random.normal(size=80), 3)
        found = predictions(np.repeat(labels, 3), norm.cdf(values), np.repeat(np.arange(80), 3))
        low, high = intervals(found, seed)["auc"]
        covered.append(low <= norm.cdf(2**-0.5) <= high)
    assert 0.88 <= np.mean(covered) < 1  # resampling images would cover 74%


def test_copying_each_image_does_not_narrow_an_interval():
    labels, values = np.arange(40) % 2, np.random.default_rng(0).random(40)
    copied = predictions(*(np.repeat(column, 5) for column in (labels, values, np.arange(40))))
    assert intervals(copied, 0)["auc"] == pytest.approx(
        intervals(predictions(labels, values), 0)["auc"]
    )


def test_five_cancers_out_of_five_is_not_certainty():
    found = intervals(predictions([1] * 5 + [0] * 50, [0.9] * 5 + [0.1] * 50), 0)
    assert found["sensitivity"] == pytest.approx(tuple(binomtest(5, 5).proportion_ci()))


@pytest.mark.parametrize("name", ["sensitivity", "auc"])
def test_one_error_makes_a_score_less_sure_than_none(name):
    labels, groups = np.repeat([1, 0], 80), np.repeat(np.arange(16), 10)
    values = np.repeat([0.9, 0.1], 80)
    values[0] = 0.05
    flawless = binomtest(8, 8).proportion_ci().low
    assert 0.5 < intervals(predictions(labels, values, groups), 0)[name][0] < flawless
    assert 0.5 > intervals(predictions(labels, 1 - values, groups), 0)[name][1] > 1 - flawless


@pytest.mark.parametrize("views", [1, 4])
@pytest.mark.parametrize("cancers", [5, 10, 20, 30])
def test_sensitivitys_interval_covers_every_true_value_by_enumeration(cancers, views):
    """A patient's views are all found or all missed."""
    found, truths = np.arange(cancers + 1), np.linspace(0.001, 0.999, 999)[:, None]
    patients = np.arange(cancers).repeat(views)
    low, high = np.transpose(
        [
            intervals(predictions(patients >= 0, patients < k, patients), 0)["sensitivity"]
            for k in found
        ]
    )
    coverage = (binom.pmf(found, cancers, truths) * ((low <= truths) & (truths <= high))).sum(
        axis=1
    )
    assert coverage.min() >= 0.95 and (np.diff(low) > 0).all()


def test_many_patients_leave_an_interval_no_wider_than_the_normal_one():
    random = np.random.default_rng(0)
    labels = np.arange(2000) % 2
    found = predictions(
        labels, norm.cdf(labels - 0.5 + random.normal(size=2000)), np.arange(2000) // 4
    )
    error = np.sqrt(norm.cdf(0.5) * norm.cdf(-0.5) / 1000)
    assert np.ptp(intervals(found, 0)["sensitivity"]) == pytest.approx(2 * 1.96 * error, rel=0.1)


def test_differences_are_paired_but_equal_calls_prove_no_equal_skill():
    found = predictions(np.arange(400) % 2, np.random.default_rng(0).random(400))
    unseen = binomtest(0, 200).proportion_ci().high
    assert differences(found, found, 0)["sensitivity"] == pytest.approx((-unseen, unseen))


def test_the_interval_of_a_gain_in_sensitivity_covers_by_enumeration():
    cancers, rates = 12, np.linspace(0, 0.5, 26)
    outcomes = [(won, lost) for won in range(13) for lost in range(13 - won)]
    place, ends = np.arange(cancers), []
    for won, lost in outcomes:
        one, other = (predictions(place >= 0, c) for c in (place < won, place >= cancers - lost))
        ends.append(differences(one, other, 0)["sensitivity"])
    low, high = np.transpose(ends)
    counts = [(won, lost, cancers - won - lost) for won, lost in outcomes]
    for wins, losses in itertools.product(rates, rates):
        chances = multinomial.pmf(counts, cancers, [wins, losses, 1 - wins - losses])
        assert chances[(low <= wins - losses) & (wins - losses <= high)].sum() >= 0.93


def test_calling_everything_one_class_is_an_alarm_whatever_the_accuracy():
    def alarm(labels, probabilities):
        return collapse_warning(scored(predictions(labels, probabilities), 0).test)

    labels = [0] * 96 + [1] * 4
    assert 'EVERY IMAGE "NEGATIVE"' in alarm(labels, [0.1] * 100)
    assert 'EVERY IMAGE "POSITIVE"' in alarm(labels, [0.9] * 100)
    assert "NEARLY" in alarm([0] * 60 + [1] * 40, [0.1] * 99 + [0.9])
    assert alarm(labels, [0.1] * 98 + [0.9] * 2) is None


def test_the_site_alone_gives_the_known_auc_in_the_studys_third_scenario():
    counts = dict(
        zip("abcde", [(3400, 600), (300, 2700), (1500, 900), (900, 150), (2700, 450)], strict=True)
    )
    rates = {site: b / (a + b) for site, (a, b) in counts.items()}
    sites = [site for site, held in counts.items() for _ in range(sum(held))]
    labels = np.concatenate([np.repeat([0, 1], held) for held in counts.values()])
    by_site = predictions(labels, [rates[s] for s in sites], sites=sites)
    found = site_aucs([by_site], {site: [rate] for site, rate in rates.items()})
    assert found == pytest.approx((0.819, 0.5), abs=5e-4)
    assert "recognising the site" in site_warning(0.819, *found)
    assert site_warning(0.95, site_only_auc=0.819, within_site_auc=0.92) is None


def test_one_cancer_patient_gives_no_narrow_interval():
    found = predictions([1, 1] + [0] * 30, [0.9, 0.3] + [0.1] * 29 + [0.4], [0, *range(31)])
    low, high = intervals(found, 0)["sensitivity"]
    assert low < 0.05 and high > 0.95
    assert intervals(found, 0)["auc"][0] < 0.5
    assert differences(found, found, 0)["auc"] is None


def test_the_auc_within_sites_counts_each_sites_pairs_and_no_shift_between_sites():
    random = np.random.default_rng(0)
    sites, weights = np.repeat(list("abc"), [30, 60, 10]), random.integers(0, 3, (4, 100))
    labels = (random.random(100) < 0.4) & (sites != "c")
    given = random.random(100) / 3 + labels / 6
    found = within_sites(predictions(labels, given + (sites == "a") / 2, sites=sites), weights)
    for own, auc in zip(weights, found["auc"], strict=True):
        parts = [sites == site for site in "ab"]
        aucs = [sk.roc_auc_score(labels[p], given[p], sample_weight=own[p]) for p in parts]
        pairs = [own[p & labels].sum() * own[p & ~labels].sum() for p in parts]
        assert auc == pytest.approx(np.average(aucs, weights=pairs))

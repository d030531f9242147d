import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from oncofed.experiments.results import contest
from oncofed.metrics.paired import Sample, samples_of, summary_of
from oncofed.metrics.scores import Predictions

MANY = frozenset((label, group) for label in (0, 1) for group in range(100_000))
LABELS = np.arange(200) % 2


def arm(values, groups=None):
    groups = np.arange(len(LABELS)) if groups is None else groups
    runs = {
        seed: Predictions(LABELS, 1 / (1 + np.exp(-z)), (z > 0) * 1, groups, LABELS * 0)
        for seed, z in enumerate(values)
    }
    return samples_of(runs, ["auc", "balanced_accuracy"])


def logits(random, skill, seeds=3):
    return skill * (2 * LABELS - 1) + random.normal(size=(seeds, len(LABELS)))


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


def test_equal_methods_almost_never_give_a_winner_and_a_better_one_does():
    random = np.random.default_rng(2)

    def outcome(*skills):
        quirks = random.normal(size=(len(skills), len(LABELS)))  # which no seed averages away
        pairs = zip(skills, quirks, strict=True)
        return contest([arm(logits(random, skill) / 2 + quirk)["auc"] for skill, quirk in pairs])

    assert sum(bool(outcome(1, 1, 1)["behind"]) for _ in range(20)) <= 2
    assert outcome(0.3, 4, 0.3)["winner"] == 1
    tie = outcome(3, 3, 0)
    assert (tie["winner"], tie["behind"]) == (None, [2])


def test_an_arm_that_failed_on_the_hard_seed_does_not_lead_by_its_easy_ones():
    whole, survivor = ({0: 0.9, 1: 0.91, 2: 0.5}, {0: 0.8, 1: 0.81})
    arms = [Sample({s: np.full(9, v) for s, v in x.items()}, MANY) for x in (survivor, whole)]
    assert contest(arms)["winner"] == 1


@pytest.mark.parametrize(("seeds", "groups"), [(1, None), (3, np.arange(200) % 8)])
def test_one_seed_or_four_patients_name_no_winner(seeds, groups):
    random = np.random.default_rng(3)
    found = contest([arm(logits(random, skill, seeds), groups)["auc"] for skill in (0, 5)])
    assert (found["best"], found["winner"]) == (1, None)

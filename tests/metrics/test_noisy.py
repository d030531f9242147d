import numpy as np
import pytest
from scipy.special import ndtr
from sklearn.metrics import confusion_matrix, roc_auc_score

from oncofed.metrics import noisy
from oncofed.metrics.decision import Decision


def drawn(random, others, cancers):
    labels = np.repeat([0, 1], [others, cancers])
    return 2 * (random.normal(size=len(labels)) + 1.5 * labels - 0.75), labels


def test_without_noise_the_scores_are_scikit_learns_but_for_the_bins():
    logits, labels = drawn(np.random.default_rng(0), 300, 100)
    decision = Decision(0.8, -1, threshold=0.3)
    counts = noisy.counted(logits, labels, np.ones(400), decision, 0)
    test = noisy.scored(counts, 1e-9, 0)[0].test
    cells = confusion_matrix(labels, decision.calls(logits)).ravel().tolist()
    assert [test.tn, test.fp, test.fn, test.tp] == cells
    assert test.auc == pytest.approx(roc_auc_score(labels, logits), abs=0.006)


def test_named_classes_give_scikit_learns_macro_scores_and_move_by_one():
    random, labels = np.random.default_rng(1), np.arange(300) % 3
    logits = 2 * np.eye(3)[labels] + 1.5 * random.normal(size=(300, 3))
    decision = Decision(shifts=(0, 0, 0), thresholds=(0.5, 0.3, 0.2))
    test = noisy.scored(noisy.counted(logits, labels, np.ones(300), decision, 3), 1e-9, 0)[0].test
    assert test.confusion == confusion_matrix(labels, decision.calls(logits)).tolist()
    expected = roc_auc_score(labels, decision.probabilities(logits), multi_class="ovr")
    assert test.auc == pytest.approx(expected, abs=0.006)
    one = noisy.counted(logits[:1], labels[:1], np.ones(1), decision, 3)
    assert sum((own**2).sum() for own in one.values()) == pytest.approx(1)


@pytest.mark.parametrize("deviation", [1.5, 4])
def test_intervals_cover_the_truth_despite_the_noise(deviation):
    random, covered = np.random.default_rng(2), []
    truth = {"auc": ndtr(1.5 / 2**0.5), "sensitivity": ndtr(0.75), "specificity": ndtr(0.75)}
    for seed in range(100):
        counts = noisy.counted(*drawn(random, 120, 50), np.ones(170), Decision(), 0)
        counts["histograms"] += random.normal(0, deviation, (1, 2, noisy.BINS))
        ends = noisy.scored(counts, deviation, seed)[0].intervals
        covered.append([ends[name][0] <= value <= ends[name][1] for name, value in truth.items()])
    assert np.mean(covered, axis=0).min() >= 0.92

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

from oncofed.metrics import noisy
from oncofed.metrics.decision import Decision


def counted(logits, labels, decision, bins):
    predictions = noisy.predictions_of(logits, labels, np.arange(len(labels)), decision)
    return noisy.counted(predictions, np.ones(len(labels)), decision, bins)


def drawn(random, others, cancers):
    labels = np.repeat([0, 1], [others, cancers])
    return 2 * (random.normal(size=len(labels)) + 1.5 * labels - 0.75), labels


def test_without_noise_the_scores_are_scikit_learns_but_for_the_bins():
    logits, labels = drawn(np.random.default_rng(0), 300, 100)
    decision = Decision(0.8, -1, threshold=0.3)
    counts = counted(logits, labels, decision, 16)
    test = noisy.scored(counts, 1e-9, 0, 0)[0].test
    cells = confusion_matrix(labels, decision.calls(logits)).ravel().tolist()
    assert [test.tn, test.fp, test.fn, test.tp] == cells
    assert test.auc == pytest.approx(roc_auc_score(labels, logits), abs=0.006)


def of_classes(random, classes, each, gap):
    labels = np.arange(classes * each) % classes
    return gap * (
        gap * np.eye(classes)[labels] + random.normal(size=(len(labels), classes))
    ), labels


@pytest.mark.parametrize("thresholds", [(0.7, 0.3), (0.5, 0.3, 0.2)])
def test_named_classes_give_scikit_learns_macro_scores_and_move_by_one(thresholds):
    logits, labels = of_classes(np.random.default_rng(1), classes := len(thresholds), 100, 1.3)
    decision = Decision(shifts=(0,) * classes, thresholds=thresholds)
    counts = counted(logits, labels, decision, 16)
    test = noisy.scored(counts, 1e-9, classes, 0)[0].test
    assert test.confusion == confusion_matrix(labels, decision.calls(logits)).tolist()
    expected = roc_auc_score(np.eye(classes)[labels], decision.probabilities(logits))
    assert test.auc == pytest.approx(expected, abs=0.006)
    one = counted(logits[:1], labels[:1], decision, 16)
    assert sum((own**2).sum() for own in one.values()) == pytest.approx(1)


def coverage(classes, each, gap, deviation, repeats):
    """That of the AUC and of balanced accuracy; and the AUC's errors."""
    random, covered, errors = np.random.default_rng(2), [], []
    decision = Decision(shifts=(0,) * classes, thresholds=(1 / classes,) * classes)
    logits, labels = of_classes(random, classes, 20_000, gap)
    truth = {
        "auc": roc_auc_score(np.eye(classes)[labels], decision.probabilities(logits)),
        "balanced_accuracy": (decision.calls(logits) == labels).mean(),
    }
    bins = noisy.bins_for(np.full(classes, each), deviation)
    for seed in range(repeats):
        logits, labels = of_classes(random, classes, each, gap)
        counts = counted(logits, labels, decision, bins)
        counts = {name: random.normal(own, deviation) for name, own in counts.items()}
        found, singly = noisy.scored(counts, deviation, classes, seed)
        ends = found.intervals
        covered.append([ends[name][0] <= value <= ends[name][1] for name, value in truth.items()])
        errors.append(found.test.auc - truth["auc"])
        assert found.test.auc == pytest.approx(np.mean([own.test.auc for own in singly]))
        assert ends.auc[0] <= found.test.auc < 1
    return np.mean(covered, axis=0), np.array(errors)


@pytest.mark.parametrize(("classes", "gap", "deviation"), [(2, 1.8, 1.7), (2, 1, 4), (3, 2.5, 1.7)])
def test_intervals_cover_the_truth_and_noise_never_makes_a_model_flawless(classes, gap, deviation):
    assert coverage(classes, 80, gap, deviation, 60)[0].min() > 0.9

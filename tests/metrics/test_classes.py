import numpy as np
import pytest
from making import total_of
from scipy.special import softmax
from sklearn import metrics as sk

from oncofed.metrics import sums
from oncofed.metrics.intervals import scored
from oncofed.metrics.scores import Predictions
from oncofed.metrics.settings import DecisionSettings
from oncofed.metrics.shortcuts import collapse_warning
from oncofed.targets import target_for

NAMES = ("a", "b", "c", "d")


def drawn(seed, size=200, shares=(0.5, 0.3, 0.15, 0.05)):
    """Labels, and the logits that are right for equally common classes."""
    random = np.random.default_rng(seed)
    labels = random.choice(4, size, p=shares)
    return labels, 1.5 * (1.5 * np.eye(4)[labels] + random.normal(size=(size, 4)))


def predictions(labels, logits):
    rows = np.arange(len(labels))
    return Predictions(labels, softmax(logits, 1), logits.argmax(1), rows, rows % 2, NAMES)


@pytest.mark.parametrize("cancers", [3, 8, 30])
def test_the_auc_of_two_named_classes_has_the_interval_of_either_against_the_other(cancers):
    labels, rows = np.repeat([0, 1], [60, cancers]), np.arange(60 + cancers)
    logits = 4 * np.eye(2)[labels] + np.random.default_rng(0).normal(size=(len(rows), 2))
    named = Predictions(labels, softmax(logits, 1), logits.argmax(1), rows, rows * 0, NAMES[:2])
    for binary in named.against_the_rest():
        assert scored(named, 0).intervals.auc == pytest.approx(scored(binary, 0).intervals.auc)


@pytest.mark.parametrize("seed", range(3))
def test_macro_scores_are_scikit_learns(seed):
    found = predictions(*drawn(seed))
    test, calls = scored(found, 0).test, (found.labels, found.predicted)
    expected = {
        "auc": sk.roc_auc_score(found.labels, found.probabilities, multi_class="ovr"),
        "average_precision": sk.average_precision_score(
            np.eye(4)[found.labels], found.probabilities
        ),
        "balanced_accuracy": sk.balanced_accuracy_score(*calls),
        "accuracy": sk.accuracy_score(*calls),
        "precision": sk.precision_score(*calls, average="macro"),
        "f1": sk.f1_score(*calls, average="macro"),
        "weighted_f1": sk.f1_score(*calls, average="weighted"),
        "loss": sk.log_loss(found.labels, found.probabilities),
    }
    assert {name: test[name] for name in expected} == pytest.approx(expected)
    assert test.confusion == sk.confusion_matrix(*calls).tolist()


def test_sites_sums_give_the_scores_and_about_the_intervals_of_single_predictions():
    found = predictions(*drawn(0, 400))
    edges = sums.edges_for(sums.add_up(found, np.zeros(0, int), 0))
    ours = sums.scored(total_of(sums.add_up(found.at(n), edges, n) for n in (0, 1)))
    theirs = scored(found, 0)
    assert ours.test.confusion == theirs.test.confusion
    for name in ("auc", "balanced_accuracy", "f1", "loss"):
        assert ours.test[name] == pytest.approx(theirs.test[name], abs=1e-3)
        assert ours.intervals[name] == pytest.approx(theirs.intervals[name], abs=0.02)


def test_the_intervals_of_macro_scores_cover_the_truth():
    truth = predictions(*drawn(999, 100_000))
    auc = sk.roc_auc_score(truth.labels, truth.probabilities, multi_class="ovr")
    values = {
        "auc": auc,
        "balanced_accuracy": sk.balanced_accuracy_score(truth.labels, truth.predicted),
    }
    each = [scored(predictions(*drawn(seed, 120)), 0).intervals for seed in range(30)]
    for name, value in values.items():
        assert sum(own[name][0] <= value <= own[name][1] for own in each) >= 27
        assert np.mean([own[name][1] - own[name][0] for own in each]) < 0.45


def decide_on(logits, labels, settings, counts):
    target = target_for([str(label) for label in range(len(counts))])
    return target.validation_of(logits, labels).decision(settings, counts, is_prior_free=True)


def test_calibration_undoes_a_wrong_scale_and_brings_the_classes_shares_in():
    labels, logits = drawn(0, 20_000)
    settings, counts = DecisionSettings(threshold="balanced", calibrate=True), np.bincount(labels)
    decision, _ = decide_on(4 * logits, labels, settings, counts)
    assert decision.scale == pytest.approx(0.25)
    assert decision.probabilities(4 * logits).mean(axis=0) == pytest.approx(
        counts / 20_000, abs=0.01
    )
    assert (decision.calls(4 * logits) == logits.argmax(axis=1)).all()
    likeliest, _ = decide_on(
        logits, labels, settings.model_copy(update={"threshold": "half"}), counts
    )
    assert (likeliest.calls(logits) == (logits + np.log(counts)).argmax(axis=1)).all()


def test_a_patient_has_the_mean_probabilities_and_the_commonest_call():
    found = predictions(
        np.array([1, 1, 1, 2, 2]),
        np.log([[6, 2, 1, 1], [3, 4, 2, 1], [3, 4, 2, 1], [1, 1, 5, 3], [1, 1, 1, 7]]),
    )
    each = target_for(found.classes).by_patient(found, [[0, 1, 2], [3, 4]])
    assert each.labels.tolist() == [1, 2] and each.predicted.tolist() == [1, 3]
    assert each.probabilities[1] == pytest.approx([0.1, 0.1, 0.3, 0.5])


def test_calling_everything_one_class_is_an_alarm_that_names_it():
    labels, logits = drawn(0)
    assert collapse_warning(scored(predictions(labels, logits), 0).test, NAMES) is None
    test = scored(predictions(labels, logits + 50 * np.eye(4)[2]), 0).test
    assert 'EVERY IMAGE "C"' in collapse_warning(test, NAMES)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, ndtr, softmax
from sklearn.metrics import roc_auc_score

from oncofed.metrics.noisy_ranks import NoisyRanks, ranks
from oncofed.metrics.scores import Predictions
from oncofed.privacy.budget import patient_weights


def predictions(labels, probabilities, patients):
    names = tuple("abcdefgh"[: probabilities.shape[1]]) if probabilities.ndim == 2 else ()
    return Predictions(labels, probabilities, labels, patients, np.full(len(labels), "a"), names)


def site(random, size, skills):
    labels = (random.random(size) < 0.4).astype(int)
    scores = (expit(random.normal(size=size) + skill * labels) for skill in skills)
    return [predictions(labels, probabilities, np.arange(size)) for probabilities in scores]


def test_without_noise_one_sites_aucs_are_scikit_learns():
    models = site(np.random.default_rng(0), 80, [1.5, 0.5])
    measured = NoisyRanks(ranks(models, np.ones(80)), 1e-9, 2, seed=0)
    ours, theirs = (roc_auc_score(model.labels, model.probabilities) for model in models)
    assert measured.auc(0).value == pytest.approx(ours, abs=0.01)
    assert measured.gain(0, over=1).value == pytest.approx(ours - theirs, abs=0.01)


@given(st.integers(0, 9999), st.integers(1, 12), st.integers(1, 3), st.booleans(), st.booleans())
def test_a_patient_moves_the_release_by_one_at_most(seed, size, n_models, is_named, is_extreme):
    random = np.random.default_rng(seed)
    patients = np.append(random.integers(size, size=2 * size), [size] * random.integers(1, 4))
    is_old = patients < size
    labels = (
        (~is_old).astype(int) if is_extreme else random.integers(2 + is_named, size=len(patients))
    )
    logits = random.normal(size=(n_models, len(labels), 3)) + 9 * is_extreme * np.eye(3)[labels]
    models = [
        predictions(labels, p if is_named else p[:, 1], patients) for p in softmax(logits, axis=2)
    ]
    among = ranks(models, patient_weights(patients))
    without = ranks([model.only(is_old) for model in models], patient_weights(patients[is_old]))
    assert np.linalg.norm(among - without) <= 1 + 1e-9


@pytest.mark.parametrize("classes", [2, 3, 4, 8])
def test_nor_does_the_one_patient_of_a_class_who_alone_is_ranked_rightly(classes):
    labels = np.append(np.repeat(np.arange(1, classes), 100), 0)
    scores = 0.5 - 0.1 * np.eye(classes)[labels]
    scores[-1] = np.eye(classes)[0]
    model = predictions(labels, scores, np.arange(len(labels)))
    among = ranks([model], np.ones(len(labels)))
    without = ranks([model.only(labels > 0)], np.ones(len(labels) - 1))
    assert 0.75 < np.linalg.norm(among - without) <= 1


def test_the_gains_interval_covers_the_truth():
    random, truth = np.random.default_rng(0), ndtr(1.5 / 2**0.5) - ndtr(1 / 2**0.5)
    covered = 0
    for trial in range(200):
        total = sum(ranks(site(random, 100, [1.5, 1]), np.ones(100)) for _ in range(4))
        low, high = NoisyRanks(total + random.normal(0, 4, 3), 4, 2, trial).gain(0, over=1).interval
        covered += low <= truth <= high
    assert 0.92 <= covered / 200 < 1

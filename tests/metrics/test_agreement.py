import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from oncofed.metrics import agreement


def logits_of(scores):
    return np.column_stack([np.zeros(len(scores)), scores])


@pytest.mark.parametrize("shift", np.linspace(-1.6, 1.6, 17))
def test_the_verdict_is_that_of_scipys_mann_whitney_test(shift):
    labels = np.arange(40) % 2
    scores = np.random.default_rng(1).normal(size=40) + shift * labels
    p = {
        side: mannwhitneyu(scores[1::2], scores[::2], use_continuity=False, alternative=side).pvalue
        for side in ("less", "greater")
    }
    expected = (
        "reversed" if p["less"] < 0.05 / 4 else "agrees" if p["greater"] < 0.05 else "unclear"
    )
    verdict = agreement.verdict_of_logits(logits_of(scores), labels, np.arange(40), [0, 1], 4)
    assert verdict == expected


def test_many_images_of_few_patients_prove_nothing():
    labels = np.arange(200) % 2
    verdicts = [
        agreement.verdict_of_logits(logits_of(-1.0 * labels), labels, patients, [0, 1], 4)
        for patients in (np.arange(200), np.arange(200) % 4)
    ]
    assert verdicts == ["reversed", "unclear"]


@given(st.integers(0, 999), st.integers(2, 5), st.integers(1, 6))
def test_a_patient_moves_the_votes_by_one_at_most(seed, classes, images):
    random = np.random.default_rng(seed)
    logits, labels = random.normal(size=(images, classes)), random.integers(classes, size=images)
    counts = random.integers(0, 50, classes)
    votes = agreement.votes(logits, labels, np.full(images, 1 / images), counts)
    assert np.linalg.norm(votes) <= 1 + 1e-12


def test_a_useless_head_raises_a_noisy_alarm_as_seldom_as_stated():
    random, counts = np.random.default_rng(0), np.array([60, 20])
    labels, alarms = np.repeat([0, 1], counts), 0
    for _ in range(4000):
        votes = agreement.votes(random.normal(size=(80, 2)), labels, np.ones(80), counts)
        z_scores = agreement.z_scores_of_votes(votes + random.normal(0, 5), counts, 5)
        alarms += agreement.verdict_of(z_scores, n_sites=2) == "reversed"
    assert alarms / 4000 == pytest.approx(0.05 / 2, abs=0.007)

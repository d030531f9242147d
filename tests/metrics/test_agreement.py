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


@given(st.integers(0, 9999), st.integers(2, 4), st.integers(0, 30), st.booleans())
def test_a_patient_moves_the_leads_by_one_at_most(seed, classes, size, is_extreme):
    random = np.random.default_rng(seed)
    images = 1 if is_extreme else random.integers(1, 5)
    labels = random.integers(classes, size=size + images)
    logits = random.normal(size=(len(labels), classes)) + 9 * is_extreme * np.eye(classes)[labels]
    logits[size:] *= -1
    among = agreement.leads(logits, labels, np.append(np.ones(size), [1 / images] * images))
    without = agreement.leads(logits[:size], labels[:size], np.ones(size))
    assert np.linalg.norm(among - without) <= 1 + 1e-12


def test_the_worst_patient_moves_the_leads_by_nearly_one():
    labels, scores = np.repeat([0, 1, 1], [141, 100, 1]), np.repeat([0, 1, -1], [141, 100, 1])
    among, without = (
        agreement.leads(logits_of(scores[:n]), labels[:n], np.ones(n)) for n in (242, 241)
    )
    assert 0.99 < without - among <= 1


def test_a_useless_head_raises_a_noisy_alarm_as_seldom_as_stated():
    random, counts = np.random.default_rng(0), np.array([60, 20])
    labels, alarms = np.repeat([0, 1], counts), 0
    for _ in range(4000):
        leads = agreement.leads(random.normal(size=(80, 2)), labels, np.ones(80))
        z_scores = agreement.z_scores_of_leads(leads + random.normal(0, 3), counts, 3)
        alarms += agreement.verdict_of(z_scores, n_sites=2) == "reversed"
    assert alarms / 4000 == pytest.approx(0.05 / 2, abs=0.007)


def test_shuffled_features_lack_the_pattern_but_a_sites_offset_or_standardising_does_not():
    random, lacks = np.random.default_rng(0), agreement.lacks_the_pattern
    mean, spread = 0.5 * random.normal(size=192), np.exp(random.normal(0, 0.2, 192))  # as HIPT's
    far_off = mean + 4 * random.normal(size=192), spread * np.exp(random.normal(0, 0.2, 192))
    assert not lacks(far_off, (mean, spread))
    assert lacks(random.permutation(np.array(far_off), axis=1), (mean, spread))
    standardised = ((random.normal(0, 0.01, 192), np.ones(192)) for _ in range(2))
    assert not lacks(*standardised)

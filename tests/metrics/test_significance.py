import numpy as np
import pytest
from scipy.stats import binomtest, t

from oncofed.metrics.scores import Predictions
from oncofed.metrics.significance import paired_p

LABELS = np.repeat([0, 1], [50, 30])


def models(seed=0):
    random = np.random.default_rng(seed)
    shared = random.normal(size=80)
    values = [gap * LABELS + shared + random.normal(size=80) for gap in (2, 1)]
    return [Predictions(LABELS, v, (v > 0.7) * 1, np.arange(80), 0 * LABELS) for v in values]


def test_the_test_of_aucs_is_delongs():
    pair = models()
    wins = np.array([m.probabilities[50:, None] > m.probabilities[:50] for m in pair], float)
    covariance = np.cov(wins.mean(axis=2)) / 30 + np.cov(wins.mean(axis=1)) / 50
    z = np.diff(wins.mean(axis=(1, 2)))[0] / np.sqrt([1, -1] @ covariance @ [1, -1])
    assert paired_p("auc", *pair) == pytest.approx(2 * t.sf(abs(z), 29))


def test_the_test_of_sensitivities_is_mcnemars_exact_one():
    one, other = models()
    gains = (one.predicted - other.predicted)[50:]
    theirs = binomtest((gains > 0).sum(), (gains != 0).sum()).pvalue
    assert paired_p("sensitivity", one, other) == pytest.approx(theirs) and theirs < 1


@pytest.mark.parametrize("score", ["auc", "sensitivity", "specificity"])
def test_copies_of_each_image_add_no_evidence_and_a_model_equals_itself(score):
    pair = models(1)
    copied = [own.only(np.arange(80).repeat(3)) for own in pair]
    assert paired_p(score, *copied) == pytest.approx(paired_p(score, *pair))
    assert paired_p(score, pair[0], pair[0]) == pytest.approx(1)

import numpy as np
from scipy.special import expit

from oncofed.metrics.intervals import intervals
from oncofed.metrics.scores import Predictions, score


def drawn(random, patients):
    """Of a good, calibrated model, whose loss a few confident mistakes lead."""
    labels = (np.arange(patients) % 3 == 0) * 1
    logits = 2.3 * (2.3 * (labels - 0.5) + random.normal(size=patients))
    return Predictions(labels, expit(logits), (logits > 0) * 1, np.arange(patients), 0 * labels)


def test_the_intervals_of_the_losses_hold_the_truth_on_few_patients(monkeypatch):
    monkeypatch.setattr("oncofed.metrics.intervals.RESAMPLES", 200)
    random = np.random.default_rng(0)
    truth = score(drawn(random, 300_000))
    found = [intervals(drawn(random, 30), seed) for seed in range(300)]
    for name in ("loss", "brier"):
        assert np.mean([own[name][0] <= truth[name] <= own[name][1] for own in found]) >= 0.93

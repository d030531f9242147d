import numpy as np
import pytest
from making import total_of
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from oncofed.metrics import sums
from oncofed.metrics.intervals import scored
from oncofed.metrics.scores import Predictions


@pytest.mark.parametrize("scale", [3, 0.1])
def test_scores_and_intervals_from_sums_are_those_of_the_pooled_images(scale):
    random = np.random.default_rng(0)
    groups = np.arange(900) // 3
    labels = (random.random(300) < 0.3)[groups].astype(int)
    logits = scale * (labels - 0.5 + random.normal(size=300)[groups] + random.normal(size=900) / 2)
    found = Predictions(labels, expit(logits), (logits > 0) * 1, groups, (groups % 4).astype(str))

    def total(edges):
        return total_of(sums.add_up(found.at(site), edges, int(site)) for site in "0123")

    ours, exact = sums.scored(total(sums.edges_for(total(np.zeros(0, int))))), scored(found, 0)
    assert ours.test.auc == pytest.approx(roc_auc_score(labels, logits), abs=1e-3)
    assert ours.test.stored() == pytest.approx(exact.test.stored(), abs=5e-3)
    for name, ends in exact.intervals.stored().items():
        assert ours.intervals[name] == pytest.approx(ends, abs=0.12 * np.ptp(ends)), name
